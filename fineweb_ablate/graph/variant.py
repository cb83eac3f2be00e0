"""The tasks that apply a recipe. Variants that start alike get the same keys there, and so share the work."""

from collections.abc import Callable
from functools import cached_property
from itertools import chain

from data_pipeline.masks import KEPT, Bounds
from fineweb_ablate.experiment.recipe import Recipe
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.columns import Columns
from fineweb_ablate.graph.kept_tokens import AllTokens, SampledTokens
from fineweb_ablate.graph.missing_values import missing_value_tasks
from fineweb_ablate.graph.partition import partition_for
from fineweb_ablate.graph.repeats import Upsampling
from fineweb_ablate.graph.rewrites import rewrite_tasks
from fineweb_ablate.graph.shard import Shard
from fineweb_ablate.graph.sources import Extracts
from fineweb_ablate.graph.steps import Steps
from fineweb_ablate.stages.figure_names import BANDS, MISSING, SHARE
from fineweb_ablate.stages.overlap import LEAKED_SHARE, OVERLAP
from fineweb_ablate.store.tasks import Task


class VariantGraph:
    """One recipe's tasks, from its shards to the streams of its runs.

    `find_held_out` is called only for training, so that `data` and `export` need no such corpus.
    """

    def __init__(
        self,
        name: str,
        recipe: Recipe,
        extracts: Extracts,
        tokenizer: Task,
        find_held_out: Callable[[], Task | None],
        config: Config,
    ) -> None:
        self.name = name
        self.tokenizer = tokenizer
        self.find_held_out = find_held_out
        self.config = config
        self.share_sampled = extracts.share_sampled
        self.notes_on_files = extracts.notes
        self.shards = [Shard(name=file, extract=task, documents=task, texts=task) for file, task in extracts.tasks]
        # None for a small input.
        self.partition = partition_for(len(self.shards), extracts.pages, config.experiment.large_input)
        self.columns = Columns(self.shards, config.store, self.label)
        self.steps = Steps(name, self.shards, tokenizer, config, self.partition, self.columns)
        # Extraction has applied the steps of the sieve.
        for position, step in enumerate(recipe.steps[recipe.sieved :], recipe.sieved + 1):
            self.steps.add(step)
            if position in recipe.pools:
                self.steps.keep_only_survivors()
        for shard in self.shards:
            shard.close_segment(self.label("select", shard))
        # Whether the recipe rehydrates or upsamples, and so samples some documents more than once.
        self.has_copies = self.steps.repeats is not None
        self._kept = self.steps.kept_tokens(name, [shard.final_mask for shard in self.shards], self.tokens)
        self.supply = self._kept.supply

    @property
    def funnel_tasks(self) -> list[Task]:
        """All that it takes to count what each rule drops."""
        masks = [segment.mask for shard in self.shards for segment in shard.segments]
        rewrites = chain.from_iterable(rewrite_tasks(self.shards).values())
        return [*(shard.extract for shard in self.shards), *masks, self.supply, *self.figure_tasks, *rewrites]

    @property
    def figure_tasks(self) -> list[Task]:
        return [task for of_rule in self.figures.values() for tasks in of_rule.values() for task in tasks]

    @cached_property
    def figures(self) -> dict[str, dict[str, list[Task]]]:
        """For each rule that has more to count than what it drops: the tasks that count that, by what they count."""
        figures = {rule: {SHARE: [cuts]} for rule, cuts in self.steps.cuts.items()}
        for use in self.steps.column_uses:
            tasks = missing_value_tasks(use, self.name, self.shards, self.partition)
            figures.setdefault(use.rule, {})[f"{MISSING}{use.column}"] = tasks
        if isinstance(self.steps.repeats, Upsampling):
            figures.setdefault(self.steps.repeats.step.name, {})[BANDS] = [self.steps.repeats.band_sizes]
        return figures

    @property
    def document_tasks(self) -> list[Task]:
        """All that it takes to read the documents that it keeps."""
        return [task for shard in self.shards for task in (shard.documents, shard.texts, shard.final_mask)]

    @property
    def check_tasks(self) -> list[Task]:
        """All that it takes to tell why each document is kept or dropped."""
        tasks = []
        for shard in self.shards:
            for segment in shard.segments:
                tasks += [segment.documents, segment.mask, *(check.table for check in segment.checks)]
        for of_rule in self.figures.values():
            tasks += [task for counted, its_tasks in of_rule.items() if counted != BANDS for task in its_tasks]
        return tasks

    def tokens_of(self, shard: Shard, texts: Task, tokenizer: Task, what: str = "tokens") -> Task:
        return self.steps.tokens_of(shard, texts, tokenizer, what)

    @cached_property
    def tokens(self) -> list[Task]:
        """Each shard's tokens. Nothing of a large input's runs needs them."""
        return [self.tokens_of(shard, shard.texts, self.tokenizer) for shard in self.shards]

    @cached_property
    def for_training(self) -> AllTokens | SampledTokens:
        """What it keeps, less the documents that hold a held-out passage, and with any copies."""
        if not (self.find_held_out() or self.has_copies):
            return self._kept
        masks = [self.with_copies(shard, self._without_held_out(shard)) for shard in self.shards]
        return self.steps.kept_tokens(f"{self.name} for training", masks, self.tokens)

    @property
    def training_supply(self) -> Task:
        return self.for_training.supply

    def with_copies(self, shard: Shard, mask: Task) -> Task:
        """The mask, with how often to sample each document if the recipe rehydrates or upsamples."""
        if not self.steps.repeats:
            return mask
        label = self.label("copies" if mask is shard.final_mask else "copies for training", shard)
        return self.steps.repeats.copies(shard, mask, label)

    def stream(self, seed: str, tokens: int) -> Task:
        # The last input token needs a target after it.
        settings = {"seed": seed, "length": tokens + 1}
        scale = self.config.scale
        if scale.train.sampling == "windows":
            settings["window"] = scale.model.sequence_length
        label = f"stream {self.name} seed {seed}"
        return self.for_training.stream(label, settings, self.config.experiment.allow_repeats)

    def contamination(self, index: Task) -> Task:
        return self._kept.contamination(
            [self.steps.shared("scored items", shard, index) for shard in self.shards], index
        )

    def label(self, what: str, shard: Shard) -> str:
        return f"{what} {shard.name} for {self.name}"

    def _without_held_out(self, shard: Shard) -> Task:
        corpus = self.find_held_out()
        if not corpus:
            return shard.final_mask
        # A paraphrase of a held-out passage shares no run of words with it, so what a rewrite read is searched too.
        versions = {"overlap": shard.texts}
        versions |= {f"overlap before rewrite {number}": texts for number, texts in enumerate(shard.originals, 1)}
        overlaps = [
            Task(OVERLAP, self.label(what, shard), inputs={"texts": texts, "corpus": corpus})
            for what, texts in versions.items()
        ]
        return shard.mask(
            self.label("select without held-out text", shard),
            (shard.final_mask, "dropped_by", Bounds(max=KEPT)),
            *((overlap, "overlap", Bounds(below=LEAKED_SHARE)) for overlap in overlaps),
        )
