"""The status and cancel commands. They read the store and Slurm's queue, so they work from any machine."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.executors.slurm.client import ask
from fineweb_ablate.executors.slurm.queue import Element, Queue, job_ids
from fineweb_ablate.report.tables import Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.results.progress import Survey, Work
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.records import Ledger
from fineweb_ablate.workflow.order import Pipeline

# A row takes the first of these that any of its tasks has.
STATES = ("failed", "running", "queued", "stopped", "to do", "done")
FAILURES_SHOWN = 5


class State(NamedTuple):
    state: str
    detail: str | None = None
    log: str | None = None


def status(pipeline: Pipeline) -> Outcome:
    graph = pipeline.graph
    graph.experiment.require_variants()
    queue = Queue(graph.store.parent)
    survey = Survey(pipeline)
    rows, failures = [], []
    for work in survey.work:
        states = dict(_states(work, pipeline, queue))
        failures += [
            {"task": label, "row": work.name, "cause": own.detail, "log": own.log}
            for label, own in states.items()
            if own.state == "failed"
        ]
        shown = min(states.values(), key=lambda own: STATES.index(own.state), default=State("done"))
        rows.append({"name": work.name, "done": work.done, "total": work.total, **shown._asdict()})

    # The checks and the report fill no entry, and are known only as jobs.
    elements = queue.of(Ledger(graph.experiment).id)
    steps = {e.record.label: e for e in elements if e.record.label.startswith(("check", "report", "finish"))}
    if not graph.experiment.is_narrowed:
        # So are the runs of `select`, which has variants and seeds of its own.
        listed = {work.run for work in survey.work}
        steps = {e.record.label: e for e in elements if e.record.run and tuple(e.record.run) not in listed} | steps
    is_all_stored = all(row["state"] == "done" for row in rows)
    for label, element in steps.items():
        is_last = element.folder.parent == elements[-1].folder.parent
        if not element.is_done and (element.will_finish or (is_last and (element.log or not is_all_stored))):
            rows.append({"name": label, "done": 0, "total": 1, **(own := _state(None, element))._asdict()})
            failures += [{"task": label, "row": label, "cause": own.detail, "log": own.log}] * (own.state == "failed")

    state = min((row["state"] for row in rows), key=STATES.index, default="to do")
    unknown = [f"Not shown: {text}" for text in survey.unknown]
    summary = {"experiment": graph.experiment.name, "state": state, "rows": rows, "failures": failures}
    return Outcome(summary, [render(_table(rows, failures)), f"{graph.experiment.name}: {state}"], unknown)


def _states(work: Work, pipeline: Pipeline, queue: Queue) -> Iterator[tuple[str, State]]:
    """For each task that is left."""
    graph = pipeline.graph
    if work.run:
        element = queue.providers.get(graph.run_key(graph.first_alike(work.run), work.stage)) if work.is_known else None
        if work.done < work.total:
            entries = map(graph.entry, work.missing)
            states = [_state(entry, element) for entry in entries] or [_state(None, element)]
            yield work.name, min(states, key=lambda own: (STATES.index(own.state), own.detail is None))
        return
    tasks = [(task, queue.providers.get(task.key)) for task in work.missing]
    for task, element in tasks:
        entry = graph.entry(task)
        if element and not element.id and not entry.failure_file.exists() and not entry.is_busy():
            # Its job ended before it. That is one failure, however many tasks the job had.
            is_explained = "Stopped at:" in element.cause if element.log else True
            if not is_explained and not element.is_done:
                yield f"{element.record.label}, job {element.index}", _state(None, element)
            yield task.label, _state(entry, None)
        else:
            yield task.label, _state(entry, element)


def _state(entry: Entry | None, element: Element | None) -> State:
    log = str(element.log) if element and element.log else None
    if entry and entry.is_busy():
        return State("running", _progress(entry), log)
    if element and element.will_finish:
        if element.state == "PENDING":
            return State("queued", f"job {element.id}: {element.reason}", log)
        return State("running", f"job {element.id}", log)
    if entry and entry.failure_file.exists():
        return State("failed", entry.failure_file.read_text(), log or str(entry.failure_file))
    if element and log and not element.is_done:
        return State(
            "stopped" if "CANCELLED" in element.cause and "DUE TO" not in element.cause else "failed",
            element.cause,
            log,
        )
    if entry and (entry.unfinished.exists() or entry.progress_file.exists()):
        return State("stopped", _progress(entry))
    return State("to do")


def _progress(entry: Entry) -> str | None:
    with suppress(FileNotFoundError):
        return entry.progress_file.read_text()
    saved = [int(path.name) for path in entry.unfinished.glob("checkpoints/*") if path.name.isdigit()]
    return f"saved after step {max(saved)}" if saved else None


def _table(rows: Sequence[dict[str, Any]], failures: Sequence[dict[str, Any]]) -> Table:
    lines = []
    for row in rows:
        own = [failure for failure in failures if failure["row"] == row["name"] != failure["task"]]
        said = [f"{len(own):,} failed", None] if own else [row["detail"], row["log"]]
        lines.append([row["name"], f"{row['done']:,} of {row['total']:,}", row["state"], *said])
        lines += [[f"  {f['task']}", "", "failed", f["cause"], f["log"]] for f in own[:FAILURES_SHOWN]]
    return Table(list(map(Column, ("stage or run", "done", "state", "progress or cause", "log"))), lines)


def cancel(pipeline: Pipeline) -> Outcome:
    """Narrowed to a variant or a seed, it cancels only those runs' Slurm jobs."""
    experiment, runs = pipeline.experiment, pipeline.graph.chosen_runs
    ledger = Ledger(experiment)
    live = [element for element in Queue(pipeline.graph.store.parent).of(ledger.id) if element.id]
    if experiment.is_narrowed:
        live = [element for element in live if tuple(element.record.run or ()) in runs]
    # The last first, or Slurm would remove them itself, and scancel report an error.
    if ids := job_ids(reversed(live)):
        ask("scancel", "--quiet", *ids)
    said = [f"Cancelled {len(ids)} Slurm jobs or arrays of {experiment.name}."]
    if not experiment.is_narrowed and ledger.cancel():
        said.append("Any command that is running it will stop. Training saves first, and finished work is kept.")
    return Outcome({"cancelled": ids}, list(said), [])
