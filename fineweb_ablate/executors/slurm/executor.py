"""executor=slurm: submits whatever is neither stored nor queued, linked by dependencies, and returns."""

import pickle
import re
import secrets
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock

from fineweb_ablate.cluster import slurm
from fineweb_ablate.commands.export.command import export_tasks
from fineweb_ablate.commands.fetch import needed_assets
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.run import carry_out
from fineweb_ablate.errors import StageFailed, UserError
from fineweb_ablate.executors.local import MODEL_STAGES, LocalExecutor
from fineweb_ablate.executors.slurm import job
from fineweb_ablate.executors.slurm.queue import Element, Queue, Record, job_ids
from fineweb_ablate.executors.slurm.sbatch import sbatch
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.executor import Resources
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.inputs.assets import fetch
from fineweb_ablate.report import terminal
from fineweb_ablate.store.files import write_whole
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.records import Ledger
from fineweb_ablate.store.tasks import Stage, Task
from fineweb_ablate.workflow.order import Pipeline

CPUS_PER_GPU = 4
DEFAULT_WORKERS = 64


def submit(command: str, experiment: Experiment, ledger: Ledger) -> tuple[Outcome, LocalExecutor]:
    """With nothing left to submit, the command is answered here."""
    config, notes = experiment.config, []
    if re.search(r"[%\\\x00-\x1f]", str(config.store)):
        raise UserError("Slurm cannot write logs to a workdir whose path has a %, a backslash or a control character.")
    if config.executor.device == "auto" and command in ("run", "train", "eval"):
        stage, work = ("eval", "scoring") if config.eval.checkpoint else ("train", "training")
        has_gpus = slurm.has_gpus(config.executor.resources(stage).partition)
        notes += [] if has_gpus else [f"Slurm lists no GPU for {work}, so models run on CPUs."]
        config = replace(config, executor=replace(config.executor, device="cuda" if has_gpus else "cpu"))
    pipeline = job.small_pipeline(Graph(replace(experiment, config=config)), ledger, MODEL_STAGES)
    # Otherwise two users who submit at once would both find the queue empty.
    with FileLock(config.store / ".scratch" / "slurm.lock"):
        submission = Submission(pipeline, ledger)
        last = submission.submit(command)
    if not last:
        return carry_out(command, pipeline.graph, pipeline.executor), pipeline.executor
    rows, queued = submission.rows, job_ids(submission.already_queued)
    said = f"Submitted {len(rows)} jobs or arrays; {len(queued)} were queued already."
    if config.eval.checkpoint:
        said += f" When it has run, give this command again for the scores. Its log will be in {last[0].folder}"
    else:
        said += " `status` follows them."
    notes += submission.notes
    summary = {"submitted": rows, "already_queued": queued}
    return Outcome(summary, [*([terminal.records(rows)] if rows else []), said], notes), pipeline.executor


class Submission:
    """Each method takes the elements that its jobs must wait for, and returns those that later jobs must."""

    def __init__(self, pipeline: Pipeline, ledger: Ledger) -> None:
        self.pipeline, self.graph, self.ledger = pipeline, pipeline.graph, ledger
        self.settings, self.largest_array = pipeline.config.executor, slurm.largest_array()
        # Read before the store, so that a job that ends meanwhile is not missed in both.
        self.queue = Queue(self.graph.store.parent)
        self.token = secrets.token_hex(3)
        self.folder = self.queue.folder / f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{self.token}"
        self.rows: list[dict[str, str | int]] = []
        self.already_queued: list[Element] = []
        self.seen: set[str] = set()
        self.notes: dict[str, None] = {}

    def submit(self, command: str) -> list[Element]:
        graph, pipeline = self.graph, self.pipeline
        if doomed := [element for element in self.queue.of(self.ledger.id) if element.id and not element.will_finish]:
            # They may be another user's. Slurm removes them too, in its own time.
            with suppress(StageFailed):
                slurm.ask("scancel", *job_ids(element for element in doomed if element.state == "PENDING"))
        if graph.checkpoint:
            pipeline.load_items()
            tasks = graph.checkpoint_evals()
            action = partial(job.finish, self.frozen, command)
            is_missing = pipeline.executor.missing(tasks)
            return self._job("eval", f"eval {graph.checkpoint.location}", _key(tasks), action, []) if is_missing else []
        if command in ("data", "export"):
            pipeline.executor.ensure([graph.tokenizer] if command == "data" else [])
            after = self._arrays(targets := graph.funnel_tasks if command == "data" else export_tasks(graph), [])
        else:
            pipeline.prepare_models(scored := command != "train")
            after, targets = self._runs(scored), graph.stream_tasks
        if not after and command != "export":
            return []
        config = graph.config
        key = _key(targets, command, config.experiment, config.scale, config.eval, config.tracker, config.out)
        label = "report" if command == "run" else f"finish {command}"
        return self._job("report", label, key, partial(job.finish, self.frozen, command), after)

    def _runs(self, scored: bool) -> list[Element]:
        """The checks that a local command makes run here if their data is stored, and else as jobs of their own."""
        graph, scale = self.graph, self.graph.config.scale
        if after := self._arrays(graph.supply_tasks, []):
            key = _key(graph.stream_tasks, "supply", graph.config.experiment.allow_repeats)
            after = self._job("report", "check supply", key, partial(job.check_supply, self.frozen), after)
        else:
            self.pipeline.check_supply()
        if after := self._arrays([*graph.stream_tasks, *(graph.contamination_tasks if scored else ())], after):
            key = _key(graph.stream_tasks, "runs", scale.model, scale.train, graph.config.retrain)
            after = self._job("report", "check runs", key, partial(job.check_runs, self.frozen, scored), after)
        else:
            self.pipeline.prepare_runs(scored)
        for base in graph.base_runs if self._lacks_training(scored) else ():
            after = self._run(base, False, after) or after
        return [*after, *(element for run in graph.chosen_runs for element in self._run(run, scored, after))]

    def _lacks_training(self, scored: bool) -> bool:
        graph = self.graph
        if not all(map(graph.has_stream, graph.chosen_runs)):
            return True
        goals = [task for run in graph.chosen_runs for task in graph.goals(run, scored)]
        return any(task.stage.name == "train" for task in self.pipeline.executor.missing_tasks(goals))

    def _run(self, run: Run, scored: bool, after: list[Element]) -> list[Element]:
        graph, stages, last = self.graph, MODEL_STAGES[: 1 + scored], []
        if graph.has_stream(run):
            missing = {task.stage.name for task in self.pipeline.executor.missing_tasks(graph.goals(run, scored))}
            stages = tuple(stage for stage in stages if stage in missing and graph.first_alike(run) == run)
        for stage in stages:
            action = partial(job.make_run, self.frozen, run, stage, scored)
            last = after = self._job(stage, f"{stage} {run}", graph.run_key(run, stage), action, after, run)
        return last

    def _arrays(self, targets: list[Task], after: list[Element]) -> list[Element]:
        """An array for each batch and kind of resources. An element takes many tasks, so no array is too large."""
        self.pipeline.try_out(targets)
        self.pipeline.executor.claim(targets)
        # What this submission has queued already is behind `after`.
        if batches := self.pipeline.executor.missing(targets, assumed=self.seen):
            for name in needed_assets(self.graph):
                fetch(name)
        for batch in batches:
            self.seen |= {task.key for task in batch}
            queued = [element for task in batch if (element := self.queue.pending(task.key))]
            self.already_queued += queued
            groups: dict[str, list[Task]] = {}
            for task in batch:
                if not self.queue.pending(task.key):
                    groups.setdefault(repr(self._data_resources(task.stage)), []).append(task)
            # A new job waits for all of `after`, and so stands for it. One that was queued before does not.
            after = [*queued, *([e for tasks in groups.values() for e in self._array(tasks, after)] or after)]
        return after

    def _data_resources(self, stage: Stage) -> Resources:
        resources = self.settings.resources("data", stage.name)
        if resources.gpus is None and stage.uses_accelerator and self.settings.device != "cpu":
            resources = replace(resources, gpus=int(slurm.has_gpus(resources.partition)))
            if not resources.gpus and slurm.has_gpus(None):
                key = f"executor.stages.{stage.name}.partition"
                self.notes[f"{stage.name} runs on CPUs, since {resources.partition} has no GPU. See {key}."] = None
        return replace(resources, cpus=resources.cpus or CPUS_PER_GPU * (resources.gpus or 0) or self.settings.threads)

    def _array(self, tasks: list[Task], after: list[Element]) -> list[Element]:
        resources = self._data_resources(tasks[0].stage)
        workers, gpus = max(1, int(resources.cpus or 0) // self.settings.threads), resources.gpus or 0
        pool = replace(self.settings, workers=workers, nodes=1, gpus=gpus or 1, device="auto" if gpus else "cpu")
        wanted = -(-len(tasks) // (gpus or workers))
        size = min(wanted, self.settings.workers or DEFAULT_WORKERS, self.largest_array)
        parts = [tasks[index::size] for index in range(size)]
        actions = [partial(job.run_jobs, [task.assignment(self.graph.store) for task in part], pool) for part in parts]
        label = ", ".join(dict.fromkeys(task.stage.name for task in tasks))
        return self._sbatch(label, None, [[task.key for task in part] for part in parts], actions, resources, 1, after)

    def _job(
        self, stage: str, label: str, key: str, action: Callable[[], None], after: list[Element], run: Run | None = None
    ) -> list[Element]:
        if element := self.queue.pending(key):
            self.already_queued.append(element)
            return [element]
        resources = self.settings.resources(*(("data", stage) if stage == "report" else (stage,)))
        nodes = self.settings.nodes if stage == "train" else 1
        ranks = self.settings.gpus // nodes if stage == "train" else 1
        if stage in MODEL_STAGES and self.settings.device == "cuda":
            gpus = resources.gpus or ranks
            resources = replace(resources, gpus=gpus, cpus=resources.cpus or CPUS_PER_GPU * gpus)
        resources = replace(resources, cpus=resources.cpus or ranks * self.settings.threads)
        self._freeze()
        return self._sbatch(label, run, [[key]], [action], resources, nodes, after)

    def _sbatch(
        self,
        label: str,
        run: Run | None,
        keys: list[list[str]],
        actions: Sequence[Callable[[], None]],
        resources: Resources,
        nodes: int,
        after: list[Element],
    ) -> list[Element]:
        after = list(dict.fromkeys(after))
        folder = self.folder / f"{len(self.rows):03}-{re.sub(r'[^A-Za-z0-9]+', '-', label)[:60]}-{self.token}"
        elements = self.queue.add(folder, Record(label, self.ledger.id, run, keys, [e.name for e in after]), after)
        requeues = resources.requeues or 0
        work = [partial(job.supervise, action, e.marker, requeues) for action, e in zip(actions, elements, strict=True)]
        try:
            ids = sbatch(folder, work, resources, nodes, job_ids(after))
        except UserError as error:
            shutil.rmtree(folder)
            if resources.gpus and not resources.partition:
                error.add_note(
                    "It asks for GPUs in the default partition. If they are in another, "
                    "name that in executor.stages.NAME.partition, for train, eval and classify."
                )
            error.add_note(f"Stopped at: {label}. The {len(self.rows)} jobs or arrays before it stay queued.")
            raise
        for element, id_ in zip(elements, ids, strict=True):
            element.id = id_
        self.rows.append({"job": job_ids(elements)[0], "work": label, "elements": len(elements)})
        return elements

    @property
    def frozen(self) -> Path:
        return self.folder / "graph.pickle"

    def _freeze(self) -> None:
        if not self.frozen.exists():
            write_whole(self.frozen, pickle.dumps((self.graph, self.ledger)))


def _key(tasks: Sequence[Task], *more: object) -> str:
    return key_of([[task.key for task in tasks], *more])
