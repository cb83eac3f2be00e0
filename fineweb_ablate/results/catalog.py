"""A catalog names the store entries of one experiment, and holds all else that it takes to read them.

Entries are named as STAGE/KEY. A catalog is plain JSON, so it does not depend on how a later release builds the graph.
A field that is added here must have a default, which is what catalogs without it mean.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fineweb_ablate.experiment.definition import SweptVariant
from fineweb_ablate.experiment.factorial import Factorial
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.store.reader import Store

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Judging:
    """The keys of `experiment` that change verdicts, and no stored work."""

    baseline: str | None
    metric: str = "bits_per_byte"
    min_gain: float = 0.0
    max_tokens_removed: float | None = None
    earlier_looks: int = 0
    allow_differences: tuple[str, ...] = ()
    weights: dict[str, float] | None = None
    # Rounds of added seeds share the error of one look.
    adds_seeds: bool = False


@dataclass(frozen=True, kw_only=True)
class Training:
    """What all of the experiment's runs share."""

    parameters: int
    steps: int
    tokens_per_step: int
    checkpoint_steps: list[int]
    # A run's score is the mean of this many of its last checkpoints.
    checkpoints_averaged: int = 3

    @property
    def tokens(self) -> int:
        return self.steps * self.tokens_per_step


@dataclass(frozen=True, kw_only=True)
class OutsideRuns:
    """What is known of runs that another trainer has made. Their `Training` has 0 for `tokens_per_step`."""

    # transformers' name for the architecture, such as "llama". None until the checkpoints have been opened.
    model_type: str | None = None
    # For each distinct kind of checkpoint, by the name of the first: its model, its tokenizer, and any given settings.
    conditions: dict[str, dict[str, str]] = field(default_factory=dict)
    # Empty unless the user gave them.
    tokens_by_step: dict[int, int] = field(default_factory=dict)
    # Those of the catalog's notes that are about the user's folders and store, and belong on no card.
    private_notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ShardEntries:
    """One input file. A recipe's pools cut it into segments, and each segment has its documents and its mask."""

    name: str
    documents: list[str]
    masks: list[str]

    @property
    def extract(self) -> str:
        return self.documents[0]


@dataclass(frozen=True, kw_only=True)
class RecipeEntries:
    shards: list[ShardEntries]
    # For each segment, the rules in the order in which its masks count them.
    rules_by_segment: list[list[str]]
    supply: str
    # What `supply` leaves for runs, and its overlap with the scored items. `data` and `export` need neither.
    training_supply: str | None = None
    contamination: str | None = None
    # Its token counts' score on the forecasts' target, if there is a target.
    forecast: str | None = None
    # For each step that decontaminates, its index of the benchmarks.
    decontaminations: dict[str, str] = field(default_factory=dict)
    # The share of the source's files that was read, if that is known.
    share_sampled: float | None = None
    # What its source's path names and was not read, and what looks as if it was read twice.
    notes_on_files: list[str] = field(default_factory=list)
    # Equal for recipes that keep the same documents. It names their file in store/evidence/.
    documents_key: str | None = None
    # Equal for recipes that deduplicate alike, and None for those that do not deduplicate.
    deduplication_key: str | None = None
    step_names: list[str] = field(default_factory=list)
    # Those of them that are `random_like` rules.
    random_steps: list[str] = field(default_factory=list)
    extractor: str | None = None
    # What each step does, and where the documents come from, in words for the report.
    step_definitions: dict[str, str] = field(default_factory=dict)
    source: str | None = None
    # Any further entries that `data` makes for it.
    other_targets: list[str] = field(default_factory=list)
    # For each rule in which a language model rewrites, its entry for each shard.
    rewrites: dict[str, list[str]] = field(default_factory=dict)
    # For each rule that counts more than it drops: the entries that count that, by what they count.
    figures: dict[str, dict[str, list[str]]] = field(default_factory=dict)

    @property
    def funnel(self) -> list[str]:
        """The entries whose counts make its funnel."""
        rewrites = (name for names in self.rewrites.values() for name in names)
        figures = (name for of_rule in self.figures.values() for names in of_rule.values() for name in names)
        of_shards = (name for shard in self.shards for name in (shard.extract, *shard.masks))
        return [*of_shards, *rewrites, *figures, self.supply]


@dataclass(frozen=True, kw_only=True)
class RunEntries:
    """Training is keyed on the run's tokens, so `train` and `evals` are known only once its stream is stored."""

    variant: str
    seed: int
    stream: str | None = None
    # A hash of the stream's tokens.
    fingerprint: str | None = None
    train: str | None = None
    # For each checkpoint's step, the entries that score it.
    evals: dict[int, list[str]] = field(default_factory=dict)
    # For train and eval, the key under which Slurm's queue knows that job.
    job_keys: dict[str, str] = field(default_factory=dict)
    # Set if the store held this run only with other settings, which it names.
    stored_otherwise: str | None = None
    # For another trainer's run, which has no `stream` or `train`: a hash of its last checkpoint's weights.
    weights: str | None = None

    @property
    def run(self) -> Run:
        return Run(self.variant, self.seed)

    @property
    def all_evals(self) -> list[str]:
        return [name for names in self.evals.values() for name in names]

    def is_scored(self, store: Store) -> bool:
        return bool(self.evals) and store.has_counts(*self.all_evals)


class TaskOutline(NamedTuple):
    label: str
    needs: list[str]


@dataclass(frozen=True, kw_only=True)
class InputFiles:
    """Some of the user's files as they were: one file, or all those of one format that a source's path names."""

    path: str
    source_format: str | None = None
    digests: list[str]


@dataclass(frozen=True, kw_only=True)
class CheckpointFiles:
    """Another trainer's checkpoints as they were. Users delete them once they are scored, which is no change."""

    # The folder or table that lists them.
    path: str
    # For each that was listed, by its run and step: the digests of its weights. None if they were not read.
    weights: dict[str, list[str] | None]


@dataclass(frozen=True, kw_only=True)
class Origins:
    """What the results were made from, kept in order to say later what has changed."""

    # A key for each part of the configuration that defines work.
    definition: dict[str, str] = field(default_factory=dict)
    files: list[InputFiles] = field(default_factory=list)
    checkpoints: CheckpointFiles | None = None
    stage_versions: dict[str, int] = field(default_factory=dict)
    operation_versions: dict[str, int] = field(default_factory=dict)
    library_versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Catalog:
    format: int = FORMAT_VERSION
    name: str
    # These tell apart, and order, the experiments of one sweep.
    sweep_id: str | None = None
    sweep_position: int = 0
    # The seed that `seed=` gave in place of the experiment's.
    only_seed: int | None = None
    # Whether the command that wrote it went on to train. Only such a catalog replaces earlier results.
    makes_runs: bool = False

    variants: list[str]
    # For each variant, the recipes that a run reads, and how many tokens of each.
    parts: dict[str, list[tuple[str, int]]]
    mixtures: list[str] = field(default_factory=list)
    sweep: dict[str, SweptVariant] = field(default_factory=dict)
    factorial: Factorial | None = None
    # For a ladder: the names of all its scales, and the catalogs of those below this one. The smallest comes first.
    scales: list[str] = field(default_factory=list)
    lower_rungs: list["Catalog"] = field(default_factory=list)
    # Whether the ladder stops here, below its largest scale.
    ends_ladder: bool = False

    judging: Judging
    # For each variant but the baseline, what it is compared with, and those of them that another baseline leaves alone.
    references: dict[str, str]
    own_references: dict[str, str] = field(default_factory=dict)
    # Whether variants are defined by the baseline, as candidates and annealing are.
    depends_on_baseline: bool = False
    # For each variant, a key of its data that no seed changes. Looks are counted by it.
    data_keys: dict[str, str] = field(default_factory=dict)
    # Verdicts as they were given, where the settings that gave them are lost.
    given_verdicts: dict[str, dict[str, Any]] = field(default_factory=dict)

    training: Training
    # Set if the runs are another trainer's checkpoints.
    outside: OutsideRuns | None = None
    # The tasks that count in the means, and the entry of the items of each task and of the held-out corpus.
    counted_tasks: list[str]
    items: dict[str, str]
    held_out_corpus: str | None = None
    # lm-eval's, when the runs were scored.
    scorer_version: str | None = None

    recipes: dict[str, RecipeEntries]
    runs: list[RunEntries]
    base_run: RunEntries | None = None
    # Every task up to the streams, inputs first. `other_targets` are wanted although nothing above names them.
    tasks: dict[str, TaskOutline]
    other_targets: list[str] = field(default_factory=list)
    # What could not be listed, so that the work which needs it is not known.
    not_fetched: list[str] = field(default_factory=list)

    # For the report: what a reader must know about the set-up, the paper's figures, and every setting.
    notes: list[str] = field(default_factory=list)
    departures: list[str] = field(default_factory=list)
    published: dict[str, tuple[float | None, float | None]] | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    # `scale`, `eval` and `anneal` as they enter keys, which a later field of theirs does not change.
    keyed_settings: dict[str, Any]
    origins: Origins = field(default_factory=Origins)

    @property
    def rungs(self) -> list["Catalog"]:
        """The catalog of each scale up to this one, the smallest first."""
        return [*self.lower_rungs, self]

    @property
    def scales_to_come(self) -> list[str]:
        """Those above this one that a ladder may still go on to."""
        return [] if self.ends_ladder else self.scales[len(self.lower_rungs) + 1 :]

    def tokens_at(self, step: int) -> int | None:
        """The tokens that a run has read by that checkpoint. None if another trainer has not said."""
        return self.outside.tokens_by_step.get(step) if self.outside else step * self.training.tokens_per_step

    @property
    def axis(self) -> str:
        """What places a run's checkpoints on its curves."""
        return "step" if self.tokens_at(self.training.steps) is None else "tokens"

    def scored_runs(self, store: Store) -> set[Run]:
        return {entries.run for entries in self.runs if entries.is_scored(store)}

    def seeds_of(self, variant: str) -> frozenset[int]:
        """The seeds that the variant was to have, whether their runs have finished or not."""
        return frozenset(entries.seed for entries in self.runs if entries.variant == variant)

    def recipes_of(self, variants: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(recipe for variant in variants for recipe, _ in self.parts.get(variant, [])))

    @property
    def entry_names(self) -> set[str]:
        """Every entry that it names, which `gc` must keep."""
        runs = [*self.runs, *([self.base_run] if self.base_run else [])]
        names = {*self.tasks, *(name for recipe in self.recipes.values() for name in recipe.funnel)}
        # Beside another trainer's checkpoints, the recipes' entries are not among the tasks.
        for recipe in self.recipes.values() if self.outside else ():
            names.update(filter(None, [recipe.contamination]), *(shard.documents for shard in recipe.shards))
        names.update(*(rung.entry_names for rung in self.lower_rungs))
        return names | {name for run in runs for name in (run.train, *run.all_evals) if name}


@dataclass(frozen=True)
class StoredExperiment:
    """An experiment in a store, and the part of it that a command asks about."""

    store: Store
    record_id: str
    catalog: Catalog
    # The variants that `variant=` chose, and the value that was typed for it.
    narrowed_to: Sequence[str] = ()
    typed_variant: str | None = None
    seed: int | None = None
    # How it was found, and what has changed since.
    notes: Sequence[str] = ()

    @property
    def is_narrowed(self) -> bool:
        return bool(self.narrowed_to) or self.seed is not None

    @property
    def chosen_variants(self) -> list[str]:
        return list(self.narrowed_to or self.catalog.variants)

    @property
    def runs_of_all_variants(self) -> list[RunEntries]:
        return [entries for entries in self.catalog.runs if self.seed in (None, entries.seed)]

    @property
    def chosen_runs(self) -> list[RunEntries]:
        return [entries for entries in self.runs_of_all_variants if entries.variant in self.chosen_variants]
