"""The process that copies runs from the store to wandb, until its standard input closes."""

import json
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from select import select
from typing import Any, BinaryIO

from fineweb_ablate.store.keys import key_of
from fineweb_ablate.tracking.messages import AXIS, Orders, Status, Summary, TrackedRun
from fineweb_ablate.tracking.service import Service, Unreachable
from training.config import LOG

POLL_SECONDS = 2
LOGGED = ("loss", "gradient_norm", "learning_rate", "tokens_per_second", "mfu", "memory_gb")


@dataclass
class OpenRun:
    """wandb's steps are the training steps, then one for each checkpoint. It ignores a step that it already has."""

    run: Any
    log: BinaryIO | None

    def send(self, step: int, row: dict[str, Any]) -> None:
        self.run.log(row, step=step, commit=True)

    def send_new_lines(self) -> None:
        """Only the first rank writes this log. The open file follows it into the store."""
        while self.log and (line := self.log.readline()):
            if not line.endswith(b"\n"):
                self.log.seek(-len(line), os.SEEK_CUR)
                return
            record = json.loads(line)
            row = {f"train/{key}": record[key] for key in LOGGED if record[key] is not None}
            self.send(record["step"], {AXIS: record["tokens"], **row})


class Publisher:
    def __init__(self, orders: Orders, status: Status) -> None:
        self.service, self.started, self.resend = (
            Service(orders.settings, orders.workdir, status),
            orders.started,
            orders.resend,
        )
        self.open_runs: dict[str, OpenRun] = {}
        self.sent: dict[str, str] = {}

    def update(self, tracked: TrackedRun, is_last_call: bool) -> None:
        id_, is_done = tracked.identity.id, tracked.entry.exists()
        content = key_of([is_done, tracked.scores])
        if id_ not in self.open_runs:
            log = tracked.entry / LOG if is_done else tracked.unfinished_log
            try:
                if not self._is_due(tracked, content, is_done):
                    return
                file = log.open("rb")
            except FileNotFoundError:
                if not is_done:  # It has not started, or has only just finished.
                    return
                file = None
            self.open_runs[id_] = OpenRun(self.service.open(tracked.identity), file)
        current = self.open_runs[id_]
        current.send_new_lines()
        if is_done or is_last_call:
            for step, scores in enumerate(tracked.scores, tracked.steps + 1):
                current.send(step, scores)
            self.service.finish(self.open_runs.pop(id_).run, content, exit_code=0 if is_done else 1)
            self.sent[id_] = content

    def _is_due(self, tracked: TrackedRun, content: str, is_done: bool) -> bool:
        if is_done:
            id_ = tracked.identity.id
            return self.sent.get(id_) != content and (self.resend or not self.service.has(id_, content))
        is_training = tracked.is_ours and tracked.unfinished_log.stat().st_mtime > self.started
        return is_training or (self.resend and tracked.has_failed)

    def summarise(self, summary: Summary, runs: list[TrackedRun]) -> None:
        import wandb

        ids = [summary.identity.id, *(tracked.identity.id for tracked in runs)]
        content = key_of([summary.tables, ids])
        if not self.resend and self.service.has(summary.identity.id, content):
            return
        run = self.service.open(summary.identity)
        run.log({name: wandb.Table(columns, rows) for name, (columns, rows) in summary.tables.items()})  # type: ignore[arg-type]
        entity = run.entity
        self.service.finish(run, content, exit_code=0)
        metrics = dict.fromkeys(key for tracked in runs for scores in tracked.scores for key in scores if key != AXIS)
        self.service.save_view(entity, summary.identity.config["experiment"], ids, list(metrics), list(summary.tables))


def publish(folder: Path, status: Status) -> None:
    publisher = Publisher(orders := Orders.read(folder), status)
    is_last_call = False
    with publisher.service.reaching():
        while not is_last_call:
            is_last_call = bool(select([sys.stdin], [], [], POLL_SECONDS)[0])
            orders = Orders.read(folder)
            for tracked in orders.runs:
                publisher.update(tracked, is_last_call)
                status.write(folder)
        if orders.summary:
            publisher.summarise(orders.summary, orders.runs)
    status.write(folder)


def main(folder: Path) -> None:
    status, environment = Status.read(folder), dict(os.environ)
    try:
        publish(folder, status)
    except Unreachable as error:
        traceback.print_exc()
        status.is_unreachable = True
        status.problems.append(f"wandb cannot be reached ({error}). `dashboard` sends what it lacks.")
        status.write(folder)
        # wandb holds on to the ids of runs that are stuck, so only a fresh start can write them offline.
        os.execve(sys.executable, sys.orig_argv, environment)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
