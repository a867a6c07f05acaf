import json

import pytest

from hpc import lock
from hpc.errors import ClusterError
from hpc.lock import FolderLock
from tests.support import started, wait_for


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(lock, "BEAT_S", 0.05)
    monkeypatch.setattr(lock, "SILENCE_S", 1)


def test_a_living_owner_keeps_the_folder_and_a_killed_one_does_not(tmp_path):
    hold = (
        "import pathlib, time, hpc.lock\n"
        f"with hpc.lock.FolderLock(pathlib.Path({str(tmp_path)!r})): print(1, flush=True); time.sleep(99)"
    )
    with started("-c", hold, log=tmp_path / "log") as owner:
        wait_for((tmp_path / "log").read_text)
        with pytest.raises(ClusterError, match=f"in use by process {owner.pid}"), FolderLock(tmp_path):
            pass
    with FolderLock(tmp_path) as taken:
        taken.confirm()
    assert not (tmp_path / ".lock").exists()


def test_an_owner_on_another_machine_counts_as_alive_while_it_beats(tmp_path, monkeypatch):
    with FolderLock(tmp_path):
        left_behind = (tmp_path / ".lock").read_text()
        monkeypatch.setattr(lock, "_process_space", lambda: "elsewhere")
        with pytest.raises(ClusterError, match="in use"), FolderLock(tmp_path):
            pass
    (tmp_path / ".lock").write_text(left_behind)
    with FolderLock(tmp_path):
        assert json.loads((tmp_path / ".lock").read_text())["space"] == "elsewhere"


def test_a_requeued_job_takes_over_from_itself_and_the_old_owner_may_not_write(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    with FolderLock(tmp_path) as old:
        monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
        with FolderLock(tmp_path), pytest.raises(ClusterError, match="taken over"):
            old.confirm()
