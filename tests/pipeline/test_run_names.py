"""A run's name becomes a folder, and an argument of a batch job."""

import shlex

import pytest

from pipeline.errors import InputError
from tests.support import snapshot


@pytest.mark.parametrize("name", ["../up", "a/../../up", "..", "/up", "it's", 'a"b', "a$(b)", "a`b`", "a;b", "a\nb"])
@pytest.mark.parametrize(("command", "key"), [("train", "run"), ("evaluate", "run"), ("compare", "name")])
def test_a_name_that_could_escape_is_refused_before_any_work(shared_tiny, command, key, name):
    before = snapshot(shared_tiny.root)
    with pytest.raises(InputError, match="names a folder"):
        shared_tiny.call(command, f"{key}={name}")
    assert snapshot(shared_tiny.root) == before


def test_a_name_with_spaces_is_in_no_line_that_the_shell_runs(shared_tiny, capsys):
    shared_tiny.call("train", "launcher=slurm", "dry_run=true", "run=two words --qos=x")
    script = capsys.readouterr().out.partition("#!/bin/bash")[2]
    (line,) = [line for line in script.splitlines() if "words" in line]
    assert line.startswith("# runs:") and "run=two words --qos=x" in shlex.split(line)
