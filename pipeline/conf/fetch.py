"""The basin file's section on the public archives."""

from pipeline.conf.section import Section


class Fetch(Section):
    pass
