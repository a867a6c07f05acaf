"""Settings that change how fast a model runs, and not what it computes."""

from pipeline.conf.section import Section


class Speed(Section):
    pass
