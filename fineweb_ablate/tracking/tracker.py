"""A command's side of tracking. Training never touches wandb, so nothing that wandb does can cost a run."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from shutil import rmtree
from tempfile import mkdtemp
from typing import Any

from pydantic_core import to_jsonable_python

from fineweb_ablate.experiment.runs import BASE, Run
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report.tables import Table
from fineweb_ablate.results.stored import read_run
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.tracking.messages import AXIS, Identity, Plan, Status, Summary, TrackedRun
from fineweb_ablate.verdicts.metrics import METRICS
from training.config import LOG

# What the publisher may take for one run, in timeouts: to start, to open the run and to finish it.
PATIENCE = 3
START_SECONDS = 30
# Web text stays on this machine.
PRIVATE_TABLES = ("removed",)


class Tracker:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.settings = graph, graph.config.tracker
        self.plan = Plan(settings=self.settings, workdir=graph.store.parent, started=time.time())
        # Whether this command trains each.
        self.runs: dict[Run, bool] = {}
        self.publisher: tuple[subprocess.Popen[bytes], Path] | None = None
        self.notes: list[str] = []
        self.problems: list[str] = []

    def follow(self, runs: Sequence[Run], trains_them: bool = True) -> None:
        if self.settings.name != "none":
            self.runs = {run: trains_them for run in runs if run != BASE and self.graph.has_stream(run)} | self.runs
            self._send()

    def rebuild(self) -> None:
        self.plan.resend = True
        self.follow(self.graph.runs(self.graph.experiment.variants), trains_them=False)

    def summarise(self, tables: Mapping[str, Table]) -> None:
        config = self.graph.config
        self.follow(self.graph.runs(self.graph.experiment.variants), trains_them=False)
        # A narrowed report is not the experiment's.
        if self.runs and not self.graph.experiment.is_narrowed:
            name = self.graph.experiment.name
            identity = self._identity([config.scale.model, config.scale.train], f"{name} verdicts", "report", "report")
            shown = {key: (t.titles, list(map(list, t.rows))) for key, t in tables.items() if key not in PRIVATE_TABLES}
            self.plan.summary = Summary(identity=identity, tables=shown)

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, *_: object) -> None:
        if not self.publisher:
            return
        process, folder = self.publisher
        try:
            self._send()
            process.stdin.close()  # type: ignore[union-attr]
            self._wait(process, folder)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            rmtree(folder, ignore_errors=True)

    def _send(self) -> None:
        self.plan.runs = list(map(self._tracked, self.runs))
        try:
            folder = self.publisher[1] if self.publisher else Path(mkdtemp(prefix="fineweb-ablate-"))
            self.plan.write(folder)
            self.publisher = self.publisher or (self._start(folder), folder)
        except OSError as error:
            self.problems.append(f"Cannot track this command: {error}")

    def _start(self, folder: Path) -> "subprocess.Popen[bytes]":
        Status().write(folder)
        self._log.parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-P", "-m", f"{__package__}.publisher", str(folder)]
        with self._log.open("ab") as log:
            # In its own session it outlives Ctrl-C, and can mark the open runs as failed.
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True)

    def _wait(self, process: "subprocess.Popen[bytes]", folder: Path) -> None:
        """For as long as it makes progress."""
        progress = None
        while process.poll() is None and progress != (progress := (folder / Status.__name__).stat().st_mtime_ns):
            with suppress(subprocess.TimeoutExpired):
                process.wait(START_SECONDS + PATIENCE * self.settings.timeout_seconds)
        status = Status.read(folder)
        self.notes, self.problems = status.notes, self.problems + status.problems
        if process.returncode != 0:
            self.problems.append(f"wandb did not finish: see {self._log}. `dashboard` sends everything again.")

    @property
    def _log(self) -> Path:
        return self.plan.workdir / "wandb" / "publisher.log"

    def _tracked(self, run: Run) -> TrackedRun:
        graph = self.graph
        entry, recipe = graph.entry(graph.train(run)), graph.experiment.recipes.get(run.variant)
        data = {"steps": [step.name for step in recipe.steps], "extractor": recipe.extractor} if recipe else {}
        result = read_run(graph, run)
        return TrackedRun(
            identity=self._identity([run, entry.key], str(run), run.variant, "train", **run._asdict(), **data),
            entry=entry.path,
            unfinished_log=entry.unfinished / "files" / LOG,
            steps=graph.config.scale.train.steps,
            scores=[_flat(*checkpoint) for checkpoint in result.checkpoints.items()] if result else [],
            is_ours=self.runs[run],
            has_failed=entry.failure_file.exists(),
        )

    def _identity(self, distinct: object, name: str, group: str, job_type: str, **config: Any) -> Identity:
        """The id covers the items too, since wandb cannot replace a score that it has been sent."""
        experiment, scale = self.graph.experiment.name, self.graph.config.scale
        items = replace(self.graph.config.eval, batch_size=1)
        config |= to_jsonable_python(
            {"experiment": experiment, "model": scale.model, "train": scale.train, "eval": items}
        )
        id_ = key_of(
            [experiment, items, [task.key for task in self.graph.items.values()], version("lm-eval"), distinct]
        )
        return Identity(id=id_, name=name, group=group, job_type=job_type, config=config)


def _flat(tokens: float, scores: Mapping[str, Any]) -> dict[str, float]:
    means = {f"eval/{metric}": scores[metric] for metric in METRICS if scores.get(metric) is not None}
    tasks = {f"tasks/{task}/{key}": own[key] for task, own in scores["tasks"].items() for key in own if key != "n"}
    return {AXIS: tokens, **means, **tasks}
