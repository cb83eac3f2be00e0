"""`status` and `cancel` on a workdir that has Slurm's records, where Slurm cannot be asked."""

import pytest
from support import OWN, ablate, ablate_json, write_files

from fineweb_ablate.errors import UserError
from fineweb_ablate.executors.slurm.queue import FAILED, JobRecord, Queue
from fineweb_ablate.executors.slurm.sbatch import sbatch
from fineweb_ablate.experiment.executor import Resources
from fineweb_ablate.store.records import read_records

CAUSES = {"no squeue": "there is no command squeue here", "no controller": "Unable to contact slurm controller"}


@pytest.fixture(params=CAUSES)
def cause(request, tmp_path_factory, monkeypatch):
    """Takes Slurm away, and returns what the user is then to be told."""
    programs = tmp_path_factory.mktemp("programs")
    if request.param == "no controller":
        write_files(programs, {"squeue": "#!/bin/sh\necho 'Unable to contact slurm controller' >&2\nexit 1\n"})
        (programs / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(programs))
    return CAUSES[request.param]


def add_job(folder, label, experiment, keys, run=None):
    """The record of a job that has written a log, and has left no marker."""
    queue = Queue(folder / "workdir")
    record = JobRecord(label=label, experiment=experiment, run=run, keys=[keys])
    (element,) = queue.add(queue.folder / "submission" / label, record, after=[])
    write_files(element.folder, {"1_0_log.out": "Working."})
    return element


def latest_id(folder):
    return read_records(folder / "workdir/store")[0].id


def test_another_experiments_unfinished_job_does_not_matter(copy, cause):
    add_job(copy, "extract", "another", [entry.name for entry in copy.glob("workdir/store/extract/*")])
    status = ablate_json("status", cwd=copy)
    assert status["state"] == "done"
    cancellation = ablate_json("cancel", cwd=copy)
    assert cancellation["cancelled"] == []
    assert not any("Slurm" in note for note in status["notes"] + cancellation["notes"])


def test_status_answers_from_the_store_and_takes_no_job_for_lost(copy, cause):
    add_job(copy, "report", latest_id(copy), ["a"])
    status = ablate_json("status", cwd=copy)
    assert (status["state"], status["failures"]) == ("done", [])
    assert any(note.startswith("Slurm cannot be asked") and cause in note for note in status["notes"])

    add_job(copy, "check runs", latest_id(copy), ["b"]).marker.with_suffix(FAILED).write_text("They are stale.")
    (failure,) = ablate_json("status", cwd=copy)["failures"]
    assert (failure["task"], failure["cause"]) == ("check runs", "They are stale.")


def test_a_job_matters_if_it_was_to_do_what_is_missing(shards, cause):
    ablate("data", *OWN, cwd=shards)
    (supply,) = shards.glob("workdir/store/supply/*")
    supply.rename(shards / "deleted")
    add_job(shards, "supply", "another", [supply.name])
    status = ablate_json("status", cwd=shards)
    assert (status["state"], status["failures"]) == ("to do", [])
    assert any(cause in note for note in status["notes"])


@pytest.mark.slow
def test_cancel_still_stops_commands_and_says_that_jobs_may_go_on(copy, cause):
    add_job(copy, "train raw seed 1", latest_id(copy), ["a"], run=["raw", 1])
    assert cause in ablate("cancel", "seed=1", cwd=copy, status=2 if "no command" in cause else 1).stderr
    assert ablate_json("cancel", "seed=2", cwd=copy)["cancelled"] == []
    assert not list(copy.glob("workdir/store/experiments/*.cancelled"))

    notes = ablate_json("cancel", cwd=copy)["notes"]
    assert any(note.startswith("Slurm has cancelled nothing") and cause in note for note in notes)
    assert list(copy.glob("workdir/store/experiments/*.cancelled"))


def test_a_refusal_by_sbatch_is_raised_and_not_printed_too(tmp_path, monkeypatch, capsys):
    for program in ("sbatch", "srun"):
        write_files(tmp_path, {program: "#!/bin/sh\necho 'invalid partition' >&2\nexit 1\n"})
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UserError, match="invalid partition"):
        sbatch(tmp_path / "job", [print], Resources(), nodes=1, after=[])
    assert not capsys.readouterr().err
