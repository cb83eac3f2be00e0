"""The order of the work. Whatever can fail cheaply comes before whatever is slow."""

from fineweb_ablate.calls import bind
from fineweb_ablate.errors import UserError
from fineweb_ablate.executor import LocalExecutor
from fineweb_ablate.funnel import Funnel, read_funnel
from fineweb_ablate.stages.devices import check_devices
from fineweb_ablate.stages.graph import Graph, Run
from fineweb_ablate.stages.pretrained import check_start
from fineweb_ablate.stages.tokenizer import check_fit
from fineweb_ablate.tasks import Task


class Pipeline:
    """Brings the selected variants and seeds up to a stage."""

    def __init__(self, graph: Graph, executor: LocalExecutor) -> None:
        self.graph, self.executor = graph, executor
        self.experiment, self.config = graph.experiment, graph.config

    def ensure_data(self, targets: list[Task]) -> None:
        missing = (task for batch in self.executor.missing(targets) for task in batch)
        for call in {repr(call): call for task in missing if (call := task.context.get("call"))}.values():
            call.try_out()
        for name in self.experiment.selected_recipes:
            if language := self.experiment.recipes[name].source.screen_language:
                bind("language", None, {"language": language}).try_out()
        self._check_inputs()
        self.executor.ensure(targets)

    def _check_inputs(self) -> None:
        """The limit on bad records is not in any key, so that changing it reads no file again."""
        shards = [
            (shard, self.experiment.recipes[name].source.max_bad_share)
            for name in self.experiment.selected_recipes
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
        variants = self.experiment.selected_recipes
        self.ensure_data([task for name in variants for task in self.graph.variant(name).funnel_tasks])
        return {name: read_funnel(self.graph, name) for name in variants}

    def train(self) -> list[Run]:
        self._check_training()
        runs = self._prepare_runs()
        self.executor.ensure(map(self.graph.train, runs))
        return runs

    def evaluate(self) -> list[Run]:
        items = self.graph.items  # Finds the benchmark files.
        self._check_training()
        self.executor.ensure(items.values())
        runs = self._prepare_runs()
        # Training follows as a need, so a scored run whose checkpoints were deleted is not trained again.
        self.executor.ensure(task for run in runs for task in self.graph.evals(run).values())
        return runs

    def _prepare_runs(self) -> list[Run]:
        funnels, variants = self.funnels(), self.experiment.selected_variants
        problems = {
            problem: None
            for variant in variants
            for name, tokens in self.experiment.tokens_from(variant).items()
            if (problem := self._shortage(variant, name, funnels[name], tokens))
        }
        if problems:
            raise UserError("\n".join([*problems, "Nothing was trained. The data is stored, and will be reused."]))
        runs = self.graph.runs(variants)
        self.ensure_data(list(map(self.graph.stream, runs)))
        return runs

    def _check_training(self) -> None:
        scale, gpus = self.config.scale, self.config.executor.gpus
        if scale.train.batch_size % gpus:
            raise UserError(f"executor.gpus ({gpus}) must divide scale.train.batch_size ({scale.train.batch_size}).")
        check_devices(self.config.executor, scale.train.precision)
        for name in self.experiment.selected_recipes:
            self.graph.variant(name)  # Finds the input files.
        self.executor.ensure([self.graph.tokenizer])
        tokenizer = self.graph.entry(self.graph.tokenizer)
        check_fit(scale, tokenizer.counts)
        if self.graph.start:
            check_start(self.graph.start, scale.model, tokenizer.path)

    def _shortage(self, variant: str, name: str, funnel: Funnel, budget: int) -> str | None:
        if not funnel.documents_kept:
            reason = max(funnel.dropped, key=funnel.dropped.__getitem__)
            return (
                f"Variant {name} keeps no documents: {reason} dropped {funnel.dropped[reason]:,} "
                f"of {funnel.documents_in:,}."
            )
        if not budget:
            return f"Variant {variant} gives {name} a weight of less than one sequence in a run."
        if funnel.stream_tokens <= budget and not self.config.experiment.allow_repeats:
            need = "a run's budget" if name == variant else f"its part in a run of {variant}"
            return (
                f"Variant {name} has {funnel.stream_tokens:,} tokens, and {need} is {budget:,}. "
                "Add input files, lower scale.train.steps, or set experiment.allow_repeats=true."
            )
        return None
