"""The status command. It reads the store and Slurm's queue, so it works from any machine."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.executors.slurm.client import CANNOT_ASK
from fineweb_ablate.executors.slurm.queue import Element, Queue
from fineweb_ablate.report.table import Table, text_columns
from fineweb_ablate.report.terminal import render
from fineweb_ablate.report.terminal_table import TerminalTable
from fineweb_ablate.results.catalog import StoredExperiment
from fineweb_ablate.results.progress import Work, notes_on_unlisted, stored_labels, survey
from fineweb_ablate.store.damage import known_damage
from fineweb_ablate.store.entries import Entry
from fineweb_ablate.store.records import SEARCH_SUFFIX, experiment_id

# A row takes the first of these that any of its tasks has.
STATES = ("failed", "running", "queued", "stopped", "to do", "done")
FAILURES_SHOWN = 5
# The labels of the jobs that fill no entry.
STEPS_WITHOUT_ENTRIES = ("check", "report", "finish")


class State(NamedTuple):
    # One of STATES.
    state: str
    # The progress, the job, or the cause of the failure.
    detail: str | None = None
    # The file that tells more.
    log: str | None = None


def status(stored: StoredExperiment) -> Outcome:
    queue = Queue(stored.store.folder.parent)
    # Slurm comes before the store, so that a job that ends meanwhile is not missed in both.
    notes_on_slurm = _ask_slurm(queue, queue.of(experiment_id(stored.record_id)))
    all_work = survey(stored)
    # Another experiment's jobs may be doing this one's work.
    notes_on_slurm += _ask_slurm(queue, queue.providing(_keys_left(all_work)))

    rows: list[dict[str, Any]] = []
    failures: list[dict[str, Any]] = []

    def add_row(name: str, done: int, total: int, states: dict[str, State]) -> None:
        shown = min(states.values(), key=lambda state: STATES.index(state.state), default=State("done"))
        rows.append({"name": name, "done": done, "total": total, **shown._asdict()})
        for label, state in states.items():
            if state.state == "failed":
                failures.append({"task": label, "row": name, "cause": state.detail, "log": state.log})

    catalog = stored.catalog
    for scale, rung in zip(catalog.scales, catalog.lower_rungs, strict=False):
        scored = len(rung.scored_runs(stored.store))
        add_row(f"scale {scale}", scored, len(rung.runs), {scale: State("to do")} if scored < len(rung.runs) else {})
    for work in all_work:
        states = _run_states(work, stored, queue) if work.run else _task_states(work, stored, queue)
        add_row(work.name, work.done, work.total, dict(states))
    is_all_stored = all(row["state"] == "done" for row in rows)
    for element in _other_jobs(stored, all_work, queue, is_all_stored):
        add_row(element.record.label, 0, 1, {element.record.label: _state(None, element)})
    for scale in catalog.scales_to_come:
        add_row(f"scale {scale}", 0, len(catalog.runs), {scale: State("to do", "for the variants still in doubt")})

    name = catalog.name.removesuffix(SEARCH_SUFFIX)
    overall = min((row["state"] for row in rows), key=STATES.index, default="to do")
    summary = {
        "experiment": name,
        "state": overall,
        "rows": rows,
        "failures": failures,
        "reused": stored_labels(stored, all_work),
    }
    notes = [*stored.notes, *notes_on_slurm, *(f"Not shown: {note}" for note in notes_on_unlisted(stored.catalog))]
    # The rows are those of the sample that it has come to, which may not be the last.
    on_files = (note for recipe in stored.catalog.recipes.values() for note in recipe.notes_on_files)
    notes += dict.fromkeys(note for note in on_files if note.startswith("source.files=auto"))
    if catalog.scales:
        summary["scale"] = catalog.scales[len(catalog.lower_rungs)]
        notes.append(f"The stages and runs are those at the scale {summary['scale']}.")
    return Outcome(summary, [*_display(rows, failures), f"{name}: {overall}"], notes)


def _ask_slurm(queue: Queue, elements: Sequence[Element]) -> list[str]:
    """Bring the queue up to date on these jobs. Returns a note for the user if Slurm cannot be asked."""
    try:
        queue.ask_about(elements)
    except CANNOT_ASK as error:
        queue.keep_only_ended()
        return [f"Slurm cannot be asked about unfinished jobs, so this is only what the store shows. {error}"]
    return []


def _keys_left(all_work: Sequence[Work]) -> set[str]:
    """The keys under which a job would provide the work that is not done."""
    entry_keys = {name.partition("/")[2] for work in all_work for name in work.missing}
    return entry_keys | {work.job_key for work in all_work if work.job_key and work.done < work.total}


def _run_states(work: Work, stored: StoredExperiment, queue: Queue) -> Iterator[tuple[str, State]]:
    """One state for a run's training or scoring, unless that is done."""
    if work.done < work.total:
        entries = map(stored.store.entry, work.missing)
        # Another trainer's run has no job of its own: its checkpoints are shared among an array's.
        states = [_state(entry, queue.providers.get(work.job_key or entry.key)) for entry in entries]
        states = states or [_state(None, queue.providers.get(work.job_key or ""))]
        # Among equal states, one that says something goes first.
        yield work.name, min(states, key=lambda state: (STATES.index(state.state), state.detail is None))


def _task_states(work: Work, stored: StoredExperiment, queue: Queue) -> Iterator[tuple[str, State]]:
    """The label and the state of each of a data stage's tasks that is left."""
    for name in work.missing:
        entry, label = stored.store.entry(name), stored.catalog.tasks[name].label
        element = queue.providers.get(entry.key)
        if not element or element.id or entry.failure_file.exists() or entry.is_busy():
            yield label, _state(entry, element)
            continue
        # Its job ended before it. That is one failure, however many tasks the job had, and none if a task explains it.
        if element.log and not element.is_done and "Stopped at:" not in element.cause:
            yield f"{element.record.label}, job {element.index}", _state(None, element)
        yield label, _state(entry, None)


def _other_jobs(stored: StoredExperiment, all_work: Sequence[Work], queue: Queue, is_all_stored: bool) -> list[Element]:
    """The unfinished jobs that no row stands for: a search's runs, the checks and the report."""
    elements = queue.of(experiment_id(stored.record_id))
    listed_runs = {work.run for work in all_work}
    latest_by_label = {}
    for element in elements:
        run = element.record.run
        is_unlisted_run = run and tuple(run) not in listed_runs and not stored.is_narrowed
        if is_unlisted_run or element.record.label.startswith(STEPS_WITHOUT_ENTRIES):
            latest_by_label[element.record.label] = element

    def matters(element: Element) -> bool:
        is_of_last_submission = element.folder.parent == elements[-1].folder.parent
        return element.will_finish or (is_of_last_submission and bool(element.log or not is_all_stored))

    return [element for element in latest_by_label.values() if not element.is_done and matters(element)]


def _state(entry: Entry | None, element: Element | None) -> State:
    """Of something that is not done, from its entry and from the job that was to fill it."""
    log = str(element.log) if element and element.log else None
    if entry and entry.is_busy():
        return State("running", _progress(entry), log)
    if element and element.will_finish:
        if element.state == "PENDING":
            reason = f": {element.reason}" if element.reason else ""
            return State("queued", f"job {element.id}{reason}", log)
        return State("running", f"job {element.id}", log)
    if entry and entry.failure_file.exists():
        return State("failed", entry.failure_file.read_text(), log or str(entry.failure_file))
    if element and log and not element.is_done:
        # Slurm's own reasons, such as the time limit, come as "CANCELLED ... DUE TO ...".
        was_cancelled = "CANCELLED" in element.cause and "DUE TO" not in element.cause
        return State("stopped" if was_cancelled else "failed", element.cause, log)
    if entry and (entry.unfinished.exists() or entry.progress_file.exists()):
        return State("stopped", _progress(entry))
    return State("to do", known_damage(entry) if entry else None)


def _progress(entry: Entry) -> str | None:
    with suppress(FileNotFoundError):
        return entry.progress_file.read_text()
    saved_steps = [int(path.name) for path in entry.unfinished.glob("checkpoints/*") if path.name.isdigit()]
    return f"saved after step {max(saved_steps)}" if saved_steps else None


def _display(rows: Sequence[dict[str, Any]], failures: Sequence[dict[str, Any]]) -> list[TerminalTable | str]:
    """A stage's failed tasks come below its row. The logs come below the table, where no path is folded."""
    lines, logs = [], {}
    for row in rows:
        name = row["name"]
        # A run's failure is its row's own, and gets no line below.
        failed_tasks = [failure for failure in failures if failure["row"] == name and failure["task"] != name]
        progress = [name, f"{row['done']:,} of {row['total']:,}", row["state"]]
        if failed_tasks:
            lines.append([*progress, f"{len(failed_tasks):,} failed"])
        else:
            lines.append([*progress, row["detail"]])
            logs[name] = row["log"]
        for failure in failed_tasks[:FAILURES_SHOWN]:
            lines.append([f"  {failure['task']}", "", "failed", failure["cause"]])
            logs[failure["task"]] = failure["log"]
    table = Table(text_columns("stage or run", "done", "state", "progress or cause"), lines)
    return [render(table, wraps=True), *(f"Log of {name}: {log}" for name, log in logs.items() if log)]
