"""The order of the work. Whatever can fail cheaply comes before whatever is slow:

    tokenizer, items -> extraction -> check inputs -> masks, tokens -> check supply -> streams -> check runs -> runs

Each arrow is a call to the executor. A local one carries it out at once, and Slurm's queues it behind the last.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from fineweb_ablate.executors.local import LocalExecutor
from fineweb_ablate.executors.protocol import RUN_STAGES, Executor
from fineweb_ablate.executors.worker_pool import WorkerPool
from fineweb_ablate.experiment.calls import bind
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.forecast import forecast_tasks
from fineweb_ablate.inputs.assets import fetch
from fineweb_ablate.inputs.network import offline
from fineweb_ablate.library_errors import USER_ERRORS
from fineweb_ablate.results.catalog import Catalog, StoredExperiment
from fineweb_ablate.results.catalog_files import save_catalog
from fineweb_ablate.results.checkpoint_catalog import current_catalog
from fineweb_ablate.results.recall import as_stored
from fineweb_ablate.store.damage import require_sound
from fineweb_ablate.store.entries import WHOLE
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.missing import find_missing
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.records import Recorder
from fineweb_ablate.store.tasks import Read, Task
from fineweb_ablate.tracking.tracker import Tracker
from fineweb_ablate.workflow import checks
from fineweb_ablate.workflow.assets import data_assets
from fineweb_ablate.workflow.columns import check_columns, column_tasks
from fineweb_ablate.workflow.forecast import prepare_target
from fineweb_ablate.workflow.stale import History, check_retraining


@dataclass
class Workflow:
    """Brings an experiment's chosen variants and seeds up to a stage."""

    graph: Graph
    recorder: Recorder
    executor: Executor
    # For the small things that the command itself must read. Unless jobs are queued, it is the same as `executor`.
    here: LocalExecutor
    # Whether the command's runs are the experiment's results. A search's trials are not.
    makes_results: bool = False
    # What the user should be told besides the command's answer.
    notes: list[str] = field(default_factory=list)

    def ensure(self, tasks: Iterable[Task]) -> None:
        """Compute these tasks on this machine, wait for them, and check them for the command to read."""
        tasks = list(tasks)
        self.recorder.add(tasks)
        self.here.compute(tasks)
        require_sound(Read(task.entry(self.graph.store), (WHOLE,)) for task in tasks)

    def compute(self, tasks: Sequence[Task]) -> None:
        """Hand these tasks to the executor, which may only queue them."""
        self.recorder.add(tasks)
        self.executor.compute(tasks)

    def load_items(self) -> None:
        self.ensure(self.graph.items.values())
        checks.check_tasks_have_answers(self.graph)

    def try_out(self, targets: Sequence[Task], recipes: Iterable[str]) -> None:
        """Load the models and benchmarks that the missing work needs, so that a wrong one stops nothing halfway."""
        missing = find_missing(targets, self.graph.store).tasks
        calls = {key_of(task.identity): task.context["call"] for task in missing if "call" in task.context}
        for call in calls.values():
            call.try_out()
        for name in recipes:
            if language := self.graph.experiment.recipes[name].source.screen_language:
                bind("language", None, {"language": language}).try_out()
        self.ensure(task for task in missing if task.stage.runs_first)
        if missing and self.executor is not self.here:
            # A cluster's nodes may have no network.
            for asset in data_assets(self.graph.experiment):
                fetch(asset)

    def make_data(self, targets: Sequence[Task], recipes: Sequence[str], catalogued: bool = False) -> None:
        """Compute the targets, which belong to these recipes. With `catalogued`, `status` can follow the work."""
        self.try_out(targets, recipes)
        for name in recipes:
            self.graph.extracts(name).keep_shards()
        self.recorder.add(targets)
        if catalogued:
            self.save_catalog()
        store = Store(self.graph.store)
        extracts = [shard.extract for name in recipes for shard in self.graph.variant(name).shards]
        self.compute([task for task in extracts if not store.has_counts(task)])
        limits = [self.graph.experiment.recipes[name].source.max_bad_share for name in recipes]
        self._then("check inputs", [_keys(extracts), limits], partial(_check_inputs, recipes=recipes))
        if columns := column_tasks(self.graph, recipes):
            self.compute(columns)
            self._then("check columns", _keys(columns), partial(_check_columns, recipes=recipes))
        self.compute(targets)

    def make_streams(self, alongside: Sequence[Task] = ()) -> None:
        """Compute the tokens of the chosen runs, together with any other tasks that need the same data."""
        graph = self.graph
        streams = graph.stream_tasks
        self.make_data(graph.supply_tasks, graph.experiment.recipes_to_supply, catalogued=True)
        self._then("check supply", [_keys(streams), graph.config.experiment.allow_repeats], _check_supply)
        self.try_out([*streams, *alongside], recipes=())
        self.compute([*streams, *alongside])

    def make_runs(self, scored: bool) -> None:
        """Train the chosen runs, and score them if `scored`."""
        graph, config = self.graph, self.graph.config
        self.prepare_models(scored)
        alongside = []
        if scored:
            prepare_target(config, graph.tokenizer, self.ensure, self.notes)
            alongside = [*graph.contamination_tasks, *forecast_tasks(graph).values()]
        self.make_streams(alongside)
        training = [_keys(graph.stream_tasks), config.scale.model, config.scale.train, config.retrain]
        self._then("check runs", training, partial(Workflow._check_runs, scored=scored))

        self.executor.make_runs(graph, scored, partial(Workflow._train_and_score, scored=scored), self)

    def save_catalog(self) -> Catalog:
        """Write down which entries make up the experiment, as far as that is known by now."""
        # A narrowed command must neither fail nor use the network on account of the variants that it leaves out.
        with offline():
            catalog = current_catalog(self.graph, self.makes_results, tolerated=USER_ERRORS)
        save_catalog(Store(self.graph.store), self.recorder.id, catalog)
        return catalog

    def stored(self) -> StoredExperiment:
        """The experiment as the store now holds it, to be read."""
        return as_stored(self.graph.experiment, self.save_catalog())

    def frozen(self) -> Callable[[WorkerPool], "Workflow"]:
        """A function that can be pickled, and that gives a cluster job its own copy of this workflow."""
        return partial(_in_a_job, self.graph, self.recorder, self.makes_results)

    def _then(self, label: str, what_it_checks: object, check: Callable[["Workflow"], None]) -> None:
        self.executor.then(label, key_of([label, what_it_checks]), check, self)

    def prepare_models(self, scored: bool) -> None:
        """Make and check the small things that runs need besides their data."""
        graph = self.graph
        # A missing benchmark file or input file shows when its task is made.
        items = graph.items if scored else {}
        checks.check_devices_fit(graph.config, trains_here="train" not in self.here.left_to_other_jobs)
        self.prepare_tokens()
        if items:
            self.load_items()

    def prepare_tokens(self) -> None:
        """The same for what their streams need: the tokenizer, and the held-out text to leave out."""
        graph = self.graph
        for name in graph.experiment.chosen_recipes:
            graph.variant(name)
        self.ensure([graph.tokenizer])
        checks.check_tokenizer_fits(graph)
        self.ensure(filter(None, [graph.held_out()]))

    def _check_runs(self, scored: bool) -> None:
        """Check that the runs, whose keys are known now that their streams are stored, may be trained."""
        graph = self.graph
        goals = [task for run in graph.chosen_runs for task in graph.goals(run, scored)]
        untrained = [task for task in find_missing(goals, graph.store).tasks if task.stage.name == "train"]
        if untrained:
            check_retraining(untrained, History(graph.experiment, self.recorder), graph.config)
            checks.check_new_runs_are_comparable(graph)
        self.recorder.add(goals)
        self.save_catalog()

    def _train_and_score(self, runs: Sequence[Run], stages: Sequence[str], scored: bool) -> None:
        """Do these stages of these runs here. Any earlier stage is another job's, and must be done."""
        graph = self.graph
        if len(runs) == 1 and (twin := graph.first_alike(runs[0])) != runs[0]:
            self.notes.append(f"{runs[0]} has the same tokens as {twin}, whose jobs do the work.")
            return
        goals = [task for run in runs for task in graph.goals(run, scored)]
        if list(stages) == ["train"]:
            goals = [task for task in find_missing(goals, graph.store).tasks if task.stage.name == "train"]
        self.recorder.add(goals)
        executor = replace(self.here, left_to_other_jobs=[stage for stage in RUN_STAGES if stage not in stages])
        with Tracker(graph.config.tracker, Store(graph.store)) as tracker:
            if tracker.is_on:
                tracker.follow(self.save_catalog(), runs, trains_them=True)
            executor.compute(goals)
        self.notes += tracker.problems + tracker.notes


def _in_a_job(graph: Graph, recorder: Recorder, makes_results: bool, pool: WorkerPool) -> Workflow:
    executor = LocalExecutor(
        store=graph.store,
        settings=replace(graph.config.executor, workers=1),
        pool=pool,
        is_cancelled=recorder.is_cancelled,
        left_to_other_jobs=RUN_STAGES,
    )
    return Workflow(graph, recorder, executor, executor, makes_results)


def _check_inputs(workflow: Workflow, recipes: Sequence[str]) -> None:
    checks.check_inputs(workflow.graph, recipes)


def _check_columns(workflow: Workflow, recipes: Sequence[str]) -> None:
    check_columns(workflow.graph, recipes)


def _check_supply(workflow: Workflow) -> None:
    checks.check_supply(workflow.graph)


def _keys(tasks: Iterable[Task]) -> list[str]:
    return [task.key for task in tasks]
