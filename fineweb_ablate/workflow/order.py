"""The order of the work. Whatever can fail cheaply comes before whatever is slow."""

from fineweb_ablate.errors import UserError
from fineweb_ablate.executors.local import LocalExecutor
from fineweb_ablate.experiment.calls import bind
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.inputs.pretrained import check_start
from fineweb_ablate.results.comparable import check_comparable
from fineweb_ablate.results.funnel import Funnel, Supply, read_funnel, read_supplies
from fineweb_ablate.stages.contamination import INDEX
from fineweb_ablate.stages.devices import check_devices
from fineweb_ablate.stages.tokenizer import check_fit
from fineweb_ablate.stages.train import TRAIN
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.tasks import Task
from fineweb_ablate.tracking.tracker import Tracker
from fineweb_ablate.workflow.stale import check_retraining


class Pipeline:
    """Brings the selected variants and seeds up to a stage."""

    def __init__(self, graph: Graph, executor: LocalExecutor, tracker: Tracker) -> None:
        self.graph, self.executor, self.tracker = graph, executor, tracker
        self.experiment, self.config = graph.experiment, graph.config

    def ensure_data(self, targets: list[Task], recipes: list[str] | None = None) -> None:
        """`recipes` are those that the targets belong to, if not the selected ones."""
        self.try_out(targets, recipes)
        self._check_inputs(self.experiment.chosen_recipes if recipes is None else recipes)
        self.executor.ensure(targets)

    def try_out(self, targets: list[Task], recipes: list[str] | None = None) -> None:
        missing = self.executor.missing_tasks(targets)
        for call in {key_of(task.identity): call for task in missing if (call := task.context.get("call"))}.values():
            call.try_out()
        for name in self.experiment.chosen_recipes if recipes is None else recipes:
            if language := self.experiment.recipes[name].source.screen_language:
                bind("language", None, {"language": language}).try_out()
        self.executor.ensure(task for task in missing if task.stage == INDEX)

    def _check_inputs(self, recipes: list[str]) -> None:
        """The limit on bad records is not in any key, so that changing it reads no file again."""
        shards = [
            (shard, self.experiment.recipes[name].source.max_bad_share)
            for name in recipes
            for shard in self.graph.variant(name).shards
        ]
        self.executor.ensure(shard.extract for shard, _ in shards if not self.graph.is_stored(shard.extract))
        for shard, limit in shards:
            counts = self.graph.entry(shard.extract).counts
            if counts["bad_records"] > max(1, limit * counts["records"]):
                raise UserError(
                    f"{shard.name}: {counts['bad_records']:,} of {counts['records']:,} records cannot be read "
                    f"(source.max_bad_share is {limit}). The first is {counts['problems'][0]}"
                )

    def funnels(self) -> dict[str, Funnel]:
        self.ensure_data(self.graph.funnel_tasks)
        return {name: read_funnel(self.graph, name) for name in self.experiment.chosen_recipes}

    def make_runs(self, scored: bool) -> list[Run]:
        self.prepare_models(scored)
        self.check_supply()
        goals = self.prepare_runs(scored)
        self.tracker.follow(self.graph.chosen_runs)
        self.executor.ensure(goals)
        return self.graph.chosen_runs

    def prepare_models(self, scored: bool) -> None:
        """The small things that runs need besides their data."""
        items = self.graph.items if scored else {}  # Finds the benchmark files.
        self._check_training()
        if items:
            self.load_items()
        self.executor.ensure(filter(None, [self.graph.held_out()]))

    def load_items(self) -> None:
        self.executor.ensure(self.graph.items.values())
        for task in self.config.eval.tasks:
            if not self.graph.item_entries[task].counts.get("has_answers", True):
                raise UserError(
                    f"The task {task} has no accuracy or no single right answer, so it cannot count in the means. "
                    "Move it from eval.tasks to eval.extra_tasks."
                )

    def check_supply(self) -> None:
        funnels, variants = self.funnels(), self.experiment.chosen_variants
        self.ensure_data([self.graph.variant(name).training_supply for name in funnels])
        supplies = read_supplies(self.graph, funnels)
        problems = {
            problem: None
            for variant in variants
            for name, tokens in self.experiment.tokens_from(variant).items()
            if (problem := self._shortage(variant, name, funnels[name], supplies[name], tokens))
        }
        if problems:
            raise UserError("\n".join([*problems, "Nothing was trained. The data is stored, and will be reused."]))

    def prepare_runs(self, scored: bool) -> list[Task]:
        """Makes the streams, checks that their runs may be trained, and returns the tasks that are wanted of them."""
        graph = self.graph
        self.ensure_data([*graph.stream_tasks, *(graph.contamination_tasks if scored else ())])
        goals = [task for run in graph.chosen_runs for task in graph.goals(run, scored)]
        if untrained := [task for task in self.executor.missing_tasks(goals) if task.stage == TRAIN]:
            check_retraining(graph, untrained, self.executor.ledger)
            check_comparable(graph, graph.runs(self.experiment.variants, every_seed=True), True)
        self.executor.claim(goals)
        return goals

    def _check_training(self) -> None:
        scale, gpus = self.config.scale, self.config.executor.gpus
        if scale.train.batch_size % gpus:
            raise UserError(f"executor.gpus ({gpus}) must divide scale.train.batch_size ({scale.train.batch_size}).")
        if TRAIN.name not in self.executor.elsewhere:
            check_devices(self.config.executor, scale.train.precision)
        for name in self.experiment.chosen_recipes:
            self.graph.variant(name)  # Finds the input files.
        self.executor.ensure([self.graph.tokenizer])
        tokenizer = self.graph.entry(self.graph.tokenizer)
        check_fit(scale, tokenizer.counts)
        if self.graph.start:
            check_start(self.graph.start, scale.model, tokenizer.path)

    def _shortage(self, variant: str, name: str, funnel: Funnel, supply: Supply, budget: int) -> str | None:
        if not funnel.documents_kept:
            reason = max(funnel.dropped, key=funnel.dropped.__getitem__)
            return (
                f"Variant {name} keeps no documents: {reason} dropped {funnel.dropped[reason]:,} "
                f"of {funnel.documents_in:,}."
            )
        if not supply.tokens:
            return f"Variant {name} keeps only documents that hold text of eval.held_out."
        if not all(tokens for own, tokens in self.experiment.parts(variant) if own == name):
            return f"Variant {variant} gives {name} a weight of less than one sequence in a run."
        if supply.tokens <= budget and not self.config.experiment.allow_repeats:
            need = (
                "a run's budget"
                if name in (variant, *dict(self.experiment.base_parts))
                else f"its part in a run of {variant}"
            )
            return (
                f"Variant {name} has {supply.tokens:,} tokens, and {need} is {budget:,}. "
                "Add input files, lower scale.train.steps, or set experiment.allow_repeats=true."
            )
        return None
