"""The tasks of a recipe's steps. Each step adds checks to the shards, or replaces their texts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from data_pipeline.masks import Bounds
from fineweb_ablate.experiment.calls import Call, bind
from fineweb_ablate.experiment.columns import InputColumn
from fineweb_ablate.experiment.labels import LabelFilter
from fineweb_ablate.experiment.recipe import (
    Decontaminate,
    Dedup,
    DomainFilter,
    Edit,
    Filter,
    RandomLike,
    Rehydrate,
    Step,
    Upsample,
)
from fineweb_ablate.experiment.rewrite import Rewrite
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.benchmarks import index_task
from fineweb_ablate.graph.columns import Columns
from fineweb_ablate.graph.dedup import DeduplicationInParts, WholeDeduplication
from fineweb_ablate.graph.domains import domain_shares
from fineweb_ablate.graph.kept_tokens import AllTokens, SampledTokens, Signal
from fineweb_ablate.graph.labels import label_task
from fineweb_ablate.graph.missing_values import ColumnUse
from fineweb_ablate.graph.partition import Partition
from fineweb_ablate.graph.repeats import Rehydration, Upsampling
from fineweb_ablate.graph.rewrites import add_rewrite
from fineweb_ablate.graph.shard import Shard
from fineweb_ablate.stages import classify, dedup
from fineweb_ablate.stages.devices import data_device_setting
from fineweb_ablate.stages.formats import shard_file
from fineweb_ablate.stages.labels import COLUMN_LABELS, HAS_LABEL
from fineweb_ablate.stages.pool import POOL
from fineweb_ablate.stages.shared import SHARED
from fineweb_ablate.stages.shares import CUTS
from fineweb_ablate.stages.signals import SIGNALS
from fineweb_ablate.stages.tokens import TOKENS
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.tasks import Stage, Task, modified_times


@dataclass
class Steps:
    """Takes one recipe's shards through its steps, and notes what the rest of its graph needs of them."""

    # The variant's.
    name: str
    shards: list[Shard]
    tokenizer: Task
    config: Config
    # None for a small input.
    partition: Partition | None
    columns: Columns

    repeats: Rehydration | Upsampling | None = None
    # The index that each such step looks for.
    decontaminations: dict[Decontaminate, Task] = field(default_factory=dict)
    # For each rule that keeps a share, the task that finds its threshold.
    cuts: dict[str, Task] = field(default_factory=dict)
    column_uses: list[ColumnUse] = field(default_factory=list)
    _tasks_by_call: dict[str, dict[tuple[Task, Task], Task]] = field(default_factory=dict)

    def add(self, step: Step) -> None:
        match step:
            case Filter():
                self._check(step.name, self._signal(step), step.bounds)
            case Edit():
                self._note_columns_of(step.name, step.call)
                for shard, edit in zip(self.shards, self._run(step.call), strict=True):
                    shard.rewrite(step.name, edit)
                    shard.edit_columns |= dict.fromkeys(step.call.operation.columns, edit)
            case Rewrite():
                add_rewrite(step, self.shards, self.config.store, self.label)
            case Dedup():
                self._add_dedup(step)
            case DomainFilter():
                self._add_domain_filter(step)
            case LabelFilter():
                self._check(step.name, self._has_label(step), step.bounds)
            case Decontaminate():
                index = index_task(step.name, step.benchmarks, step.ngram, limit=None, config=self.config)
                self.decontaminations[step] = index
                for shard in self.shards:
                    shard.check(step.name, self.shared(step.name, shard, index), "shared_ngrams", step.bounds)
            case RandomLike():
                self._add_random_like(step)
            case Rehydrate():
                self.repeats = Rehydration(step)
            case Upsample():
                signal = self._signal(step.by, drops=False)
                self.repeats = Upsampling(step, self.name, self.shards, signal, rank=self._rank_what_is_kept)

    def keep_only_survivors(self) -> None:
        """Makes a pool: later steps see no other documents."""
        for shard in self.shards:
            suffix = f" {len(shard.segments) + 1}" if shard.segments else ""
            shard.close_segment(self.label(f"select pool{suffix}", shard))
            inputs = {"documents": shard.documents, "texts": shard.texts, "mask": shard.final_mask}
            shard.originals = [
                Task(POOL, self.label(f"pool{suffix} before rewrite {number}", shard), inputs | {"texts": texts})
                for number, texts in enumerate(shard.originals, 1)
            ]
            shard.documents = shard.texts = Task(POOL, self.label(f"pool{suffix}", shard), inputs)

    def label(self, what: str, shard: Shard) -> str:
        return self.columns.label(what, shard)

    def apply(self, stage: Stage, call: Call, shards: list[Shard] | None = None, **context: str) -> list[Task]:
        """For each shard, the task that runs a call. It sees dropped documents too, so all masks share its output."""
        identity = call.identity(self.config.store)
        if call.columns:
            identity["columns"] = list(call.columns)
        pinned = call.pinned(self.config.store)
        full_context = {"call": pinned, **context}
        files = modified_times(pinned.files)
        # A call that reads only the URL or the id is the same after any edit.
        reads_text = "text" in call.operation.reads
        column_tables = [self.columns.values(column) for column in call.columns.values()]
        # A dozen rules may bound the columns of one call, on each of thousands of shards.
        made = self._tasks_by_call.setdefault(key_of([stage.name, call.name, identity, call.columns, context]), {})
        tasks = []
        for shard, *columns in zip(shards or self.shards, *column_tables, strict=True):
            tables = (shard.documents, shard.texts if reads_text else shard.documents)
            if tables not in made:
                label = self.label(f"{stage.name} {call.name}", shard)
                inputs: dict[str, Task | list[Task]] = {"documents": tables[0], "texts": tables[1]}
                if columns:
                    inputs["columns"] = columns
                made[tables] = Task(stage, label, inputs, identity=identity, context=full_context, files=files)
            tasks.append(made[tables])
        return tasks

    def shared(self, what: str, shard: Shard, index: Task) -> Task:
        return Task(
            SHARED,
            self.label(f"shared {what}", shard),
            inputs={"texts": shard.texts, "index": index},
            settings={"ngram": index.settings["ngram"]},
        )

    def tokens_of(self, shard: Shard, texts: Task, tokenizer: Task, what: str = "tokens") -> Task:
        return Task(TOKENS, self.label(what, shard), inputs={"texts": texts, "tokenizer": tokenizer})

    def kept_tokens(self, name: str, masks: Sequence[Task], tokens: Sequence[Task]) -> AllTokens | SampledTokens:
        """What these masks keep of the latest texts, of which only a small input needs the `tokens`."""
        documents = [shard.documents for shard in self.shards]
        if not self.partition:
            return AllTokens(name, self.tokenizer, documents, masks, tokens=tokens)
        texts = [shard.texts for shard in self.shards]
        return SampledTokens(name, self.tokenizer, documents, masks, texts=texts, partition=self.partition)

    def _check(self, rule: str, signal: Signal, bounds: Bounds, like: list[Task] | None = None) -> None:
        """Keeps the documents whose signal is within the bounds. `like` is as `make_cuts` takes it."""
        if bounds.shares:
            inputs = {"ranked": self._rank_survivors(f"before {rule}", signal), **({"like": like} if like else {})}
            self.cuts[rule] = Task(CUTS, f"cuts {rule} for {self.name}", inputs, settings={"bounds": bounds})
        for shard, table, file in zip(self.shards, signal.tables, signal.files, strict=True):
            shard.check(rule, table, signal.column, bounds, file, cuts=self.cuts.get(rule))

    def _rank_survivors(self, when: str, signal: Signal) -> list[Task]:
        """Ranks the documents that the steps so far keep, with the tokens of their texts so far."""
        tokens = [self.tokens_of(shard, shard.texts, self.tokenizer, f"tokens {when}") for shard in self.shards]
        return self.kept_tokens(f"{self.name} {when}", self._masks_so_far(when), tokens).ranked(signal)

    def _rank_what_is_kept(self, signal: Signal) -> list[Task]:
        masks = [shard.final_mask for shard in self.shards]
        tokens = [self.tokens_of(shard, shard.texts, self.tokenizer) for shard in self.shards]
        return self.kept_tokens(self.name, masks, tokens).ranked(signal)

    def _masks_so_far(self, when: str) -> list[Task]:
        """For each shard, the mask of the steps so far. `when` goes into its label, as in "before minhash"."""
        return [shard.mask(self.label(f"select {when}", shard)) for shard in self.shards]

    def _signal(self, step: Filter, drops: bool = True) -> Signal:
        """The numbers that a filter reads. `drops` says whether its rule is about to add a check."""
        if step.input_column:
            tables = self.columns.numbers(step.input_column, step.reduction)
            self._note_column(step.name, step.input_column, tables, drops)
        elif step.call:
            tables = self._run(step.call)
            self._note_columns_of(step.name, step.call, drops)
        else:
            tables = [shard.edit_columns[step.column] for shard in self.shards]
        return Signal.of(tables, step.column)

    def _run(self, call: Call) -> list[Task]:
        """For each shard, the task of a signal or an edit, in the stage that suits its function."""
        stage = classify.stage_of(call.pinned(self.config.store))
        context = {"device": data_device_setting(self.config.executor)} if call.runs_a_model else {}
        return self.apply(stage, call, None, **context)

    def _note_columns_of(self, rule: str, call: Call, drops: bool = True) -> None:
        for column in dict.fromkeys(call.columns.values()):
            self._note_column(rule, column, self.columns.values(column), drops)

    def _note_column(
        self, rule: str, column: InputColumn, tables: Sequence[Task], drops: bool = True, labels: Sequence[str] = ()
    ) -> None:
        """So that its missing values are counted. It must come before the rule's check."""
        shard = self.shards[0]
        positions = (len(shard.checks), len(shard.checks) + drops)
        use = ColumnUse(rule, column, tables, segment=len(shard.segments), positions=positions, labels=labels)
        self.column_uses.append(use)

    def _has_label(self, step: LabelFilter) -> Signal:
        labels = [self.label(f"labels {step.name}", shard) for shard in self.shards]
        if step.input_column:
            tables = self.columns.values(step.input_column)
            self._note_column(step.name, step.input_column, tables, labels=[label for label in step.values if label])
            matches = [
                Task(COLUMN_LABELS, label, inputs={"table": table}, settings={"values": sorted(step.values)})
                for label, table in zip(labels, tables, strict=True)
            ]
        else:
            computed = self.apply(SIGNALS, step.call) if step.call else [None] * len(self.shards)
            matches = [label_task(step, *of_shard) for of_shard in zip(self.shards, computed, labels, strict=True)]
        return Signal.of(matches, HAS_LABEL)

    def _add_random_like(self, step: RandomLike) -> None:
        draws = Signal.of(self.apply(SIGNALS, bind("random", None, {"seed": step.seed})), "random")
        shards = [shard.copy() for shard in self.shards]
        trial = Steps(self.name, shards, self.tokenizer, self.config, self.partition, self.columns)
        trial.add(step.like)
        # The share that is kept comes from `like`, and not from these bounds.
        self._check(step.name, draws, Bounds(top=1), like=trial._rank_survivors(f"after {step.like.name}", draws))

    def _add_domain_filter(self, step: DomainFilter) -> None:
        passing = step.passing
        inputs = {
            "domains": self.apply(SIGNALS, bind("domain", None, {})),
            "masks": self._masks_so_far(f"before {step.name}"),
            "passing": [
                shard.mask(self.label(f"select passing {step.name}", shard), (table, passing.column, passing.bounds))
                for shard, table in zip(self.shards, self._signal(passing).tables, strict=True)
            ],
        }
        shares = domain_shares(f"domains {step.name} for {self.name}", inputs, self.partition)
        self._check(step.name, shares, step.bounds)

    def _add_dedup(self, step: Dedup) -> None:
        deduplication = self._deduplication(step)
        if step.call.name == "lines":
            for index, (shard, matches) in enumerate(zip(self.shards, deduplication.matches(), strict=True)):
                edit = Task(
                    dedup.REMOVE_LINES,
                    self.label(f"dedup_lines {step.name}", shard),
                    inputs={"texts": shard.texts, "ranges": matches},
                    settings={"shard": index, "span": step.call.arguments["span"]},
                )
                shard.rewrite(step.name, edit)
            return
        bounds = Bounds(min=1) if step.keeps_removed else Bounds(max=0)
        for index, (shard, clusters) in enumerate(zip(self.shards, deduplication.clusters(), strict=True)):
            shard.check(step.name, clusters, "duplicate", bounds, shard_file(index))

    def _deduplication(self, step: Dedup) -> WholeDeduplication | DeduplicationInParts:
        documents = [shard.documents for shard in self.shards]
        keys = self.apply(SIGNALS, step.call)
        masks = self._masks_so_far(f"before {step.name}")
        if self.partition:
            return DeduplicationInParts(step, self.name, documents, keys, masks, self.partition)
        return WholeDeduplication(step, self.name, documents, keys, masks, [shard.name for shard in self.shards])
