"""Every command, declared once: its help, its own keys, and the functions that carry it out.

Functions are named as "MODULE:FUNCTION" below this package, so that `--help` imports none of them. An answer's
parameters say what it needs: `dispatch` lists those that it can have.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from inspect import signature
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from fineweb_ablate.experiment.settings import Config
    from fineweb_ablate.store.command_line import CommandLine


class Key(NamedTuple):
    """A key that only some commands read. Any other command says that it ignores it."""

    name: str
    help: str
    # Whether any other command refuses it, since ignoring it would mislead.
    is_refused_elsewhere: bool = False
    # Whether another value makes another experiment. Otherwise an experiment's record leaves the key out.
    defines_work: bool = False


@dataclass(frozen=True, kw_only=True)
class Command:
    name: str
    summary: str
    example: str
    keys: tuple[Key, ...] = ()
    # Returns the command's Outcome.
    answer: str
    # For a command that computes: does the heavy part on a Workflow, before the answer. Executors may queue it.
    work: str | None = None
    # What each point of a sweep does under one of Hydra's launchers, if not all of `work`.
    work_of_a_point: str | None = None
    # Whether its runs are the experiment's results, and whether it leaves nothing of the experiment undone.
    makes_runs: bool = False
    does_everything: bool = False
    # Whether its answer is heavy too, and so is a job of its own on Slurm even if nothing else is left.
    answers_in_a_job: bool = False
    # For a command that reads a stored experiment: whether that must have results.
    needs_results: bool = False
    is_offline: bool = False
    reads_experiment: bool = True
    # Whether a sweep's points that differ only in data are one experiment.
    merges_sweeps: bool = True
    # A key that, if true, makes the command about the experiment's runs, although it trains none.
    # It then follows a design's rounds and merges a sweep, as `run` does.
    runs_key: str | None = None
    # The key that takes a bare word after the command's name.
    action_key: str | None = None
    # Returns what is wrong with the settings for this command, if anything is, before any work.
    problem_with: Callable[["Config"], str | None] = lambda config: None
    # For a command that takes `out`: returns an experiment's Destination, or None if it writes nothing.
    destination: str | None = None

    @property
    def needs(self) -> list[str]:
        """The parameters of its answer, which this imports."""
        return list(signature(load(self.answer)).parameters)

    def as_overrides(self, words: Sequence[str]) -> tuple[str, ...]:
        return tuple(f"{self.action_key}={word}" if self.action_key and word.isalpha() else word for word in words)

    def is_about_runs(self, config: "Config") -> bool:
        return self.makes_runs or bool(self.runs_key and getattr(config, self.runs_key))

    def merges_sweep_of(self, line: "CommandLine") -> bool:
        """This goes by what was typed, since it decides how the line is composed."""
        return self.merges_sweeps or bool(self.runs_key and str(line.value_of(self.runs_key)).lower() == "true")


TRACKER = Key("tracker", "none, or wandb to copy runs and verdicts there")
RETRAIN = Key("retrain", "true lets a finished run that has gone stale be trained again")
BUDGET = Key("budget", "with experiment.seeds=auto, the most runs to train in all")
CHECKPOINT = Key(
    "eval.checkpoint",
    "a Hugging Face model to score in place of the runs: a folder, or a name on the hub",
    is_refused_elsewhere=True,
    defines_work=True,
)
CHECKPOINTS = Key(
    "checkpoints",
    "another trainer's Hugging Face checkpoints, in place of the runs: a folder VARIANT/SEED/STEP, or a CSV file",
    is_refused_elsewhere=True,
    defines_work=True,
)

COMMANDS = {
    command.name: command
    for command in (
        Command(
            name="run",
            summary="do everything that an experiment still lacks, then report",
            example="run experiment=demo",
            keys=(BUDGET, CHECKPOINTS, RETRAIN, TRACKER),
            work="run:make_scored_runs",
            answer="run:run",
            makes_runs=True,
            does_everything=True,
        ),
        Command(
            name="plan",
            summary="show what is stored and what is left, its cost and the token supply; computes nothing",
            example="plan experiment=custom_filters scale=paper plan.mfu=0.35",
            keys=(
                Key("gpu_hours", "list the designs that this budget can buy, and the smallest gain that each finds"),
                Key("plan.scales", "with gpu_hours, the scales to consider"),
                Key("plan.mfu", "the share of a GPU's peak that training is assumed to reach"),
                Key("plan.peak_tflops", "that peak; the default is an H100's"),
                Key("plan.noise", "a run's standard deviation, if stored runs do not show it"),
                BUDGET,
                CHECKPOINTS,
                RETRAIN,
            ),
            answer="plan.command:plan",
            is_offline=True,
        ),
        Command(
            name="fetch",
            summary="download and verify all that an experiment needs from the network",
            example="fetch experiment=c4_rules scale=paper inputs=false",
            keys=(Key("inputs", "false only lists the remote input files"), CHECKPOINT, CHECKPOINTS),
            answer="fetch:fetch_all",
        ),
        Command(
            name="doctor",
            summary="check the machines where the jobs will run, and measure their speed; exits 1 on a failure",
            example="doctor experiment=c4_rules scale=paper executor=slurm executor.gpus=8",
            answer="doctor.command:doctor",
        ),
        Command(
            name="status",
            summary="show each stage's and run's progress, and the cause of each failure",
            example="status experiment=demo",
            keys=(CHECKPOINTS,),
            answer="status:status",
            is_offline=True,
        ),
        Command(
            name="cancel",
            summary="stop an experiment's jobs and commands",
            example="cancel experiment=demo seed=3",
            keys=(CHECKPOINTS,),
            answer="cancel:cancel",
            is_offline=True,
        ),
        Command(
            name="data",
            summary="build variants and print their funnels",
            example="data variant=fineweb source=warc source.path=crawl/ rules.short_lines.max=0.5",
            work="data:make_funnels",
            answer="data:data",
        ),
        Command(
            name="train",
            summary="train the chosen runs",
            example="train experiment=demo variant=base seed=1",
            keys=(RETRAIN, TRACKER),
            work="train:make_trained_runs",
            answer="train:train",
            makes_runs=True,
        ),
        Command(
            name="eval",
            summary="score runs, or the model given as eval.checkpoint=",
            example="eval eval.checkpoint=openai-community/gpt2 eval=quick",
            keys=(CHECKPOINT, CHECKPOINTS, RETRAIN, TRACKER),
            work="evaluate:make_scores",
            answer="evaluate:evaluate",
            makes_runs=True,
        ),
        Command(
            name="report",
            summary="print the verdicts and write the HTML report, also for scores=FILE.csv; computes nothing",
            example="report experiment=demo experiment.min_gain=0.01",
            keys=(
                Key(
                    "scores",
                    "a CSV file of another trainer's scores to judge",
                    is_refused_elsewhere=True,
                    defines_work=True,
                ),
                Key("score_column", "with scores: the column that decides, if it is not named score"),
                Key("score_tasks", "with scores: the tasks whose mean decides, such as [piqa,arc_*]"),
                Key("skip_unlike", "with scores at several scales: true leaves out runs with other settings"),
                CHECKPOINTS,
                TRACKER,
            ),
            answer="report:report",
            needs_results=True,
        ),
        Command(
            name="dashboard",
            summary="rebuild an experiment's wandb runs from the store",
            example="dashboard experiment=demo tracker=wandb",
            keys=(TRACKER,),
            answer="report:dashboard",
            problem_with=lambda config: "dashboard needs tracker=wandb." if config.tracker.name == "none" else None,
            needs_results=True,
        ),
        Command(
            name="inspect",
            summary="show what a variant's rules remove, or one rule=NAME, or why document=ID was dropped",
            example="inspect variant=fineweb rule=words_with_letters",
            keys=(
                Key("rule", "the rule or rule set to show, or to try on the variant", is_refused_elsewhere=True),
                Key("document", "the id or URL of a document to follow through the rules", is_refused_elsewhere=True),
            ),
            answer="inspect.command:inspect",
        ),
        Command(
            name="discover",
            summary="propose rules that tell good=CORPUS from bad=CORPUS, as an experiment",
            example="discover good=base bad=whole_page",
            keys=(
                Key("good", "the corpus to be more like: a variant, a recipe, a file or a folder"),
                Key("bad", "the corpus to filter"),
                Key("discover.documents", "how many of each to measure"),
                Key("discover.proposals", "the most rules to propose"),
                Key("out", "the experiment file to write; conf/experiment/discovered.yaml by default"),
            ),
            answer="discover:discover",
            destination="destinations:file_named_by_out",
        ),
        Command(
            name="select",
            summary="search for the best set of candidate steps within budget=RUNS, and confirm it",
            example="select baseline=base 'candidates=[c4,minhash]' eval=quick budget=60",
            keys=(
                Key("budget", "the most that the search may cost, in runs at `scale`"),
                Key("select.scales", "larger scales for the candidates that stay in doubt"),
                Key("select.confirm_seeds", "fresh seeds on which the chosen set is confirmed"),
                Key("out", "the recipe file to write; conf/variant/selected.yaml by default"),
                RETRAIN,
                TRACKER,
            ),
            answer="select.command:select",
            destination="destinations:file_named_by_out",
        ),
        Command(
            name="mix",
            summary="search for the best weights of variants, or of one variant's groups, and confirm them",
            example="mix variant=base mix.by=domain mix.runs=64",
            # Each search has a record of its own, so that `gc` keeps the runs of all.
            keys=(
                Key("mix.ingredients", "the variants to mix; all of the experiment's by default", defines_work=True),
                Key("mix.by", "splits a variant: domain, snapshot, language, a column or a signal", defines_work=True),
                Key("mix.groups", "the most ingredients that mix.by makes", defines_work=True),
                Key("mix.runs", "how many mixtures to try", defines_work=True),
                Key("mix.tokens", "the tokens of the training that the weights are for", defines_work=True),
                Key("mix.max_epochs", "how often that training may read an ingredient", defines_work=True),
                Key("mix.confirm_seeds", "fresh seeds on which the weights are confirmed", defines_work=True),
                Key("out", "the variant file to write; conf/variant/mixed.yaml by default"),
                RETRAIN,
                TRACKER,
            ),
            answer="mix.command:mix",
            destination="destinations:file_named_by_out",
        ),
        Command(
            name="export",
            summary="write a variant to out=DIR as Parquet or token files, or with streams=true each run's tokens",
            example="export variant=fineweb out=clean",
            keys=(
                Key("out", "the folder to write, or its URL in a store such as S3"),
                Key("format", "parquet, or another trainer's token files: megatron, nanotron, or npy for OLMo-core"),
                Key("streams", "true writes the tokens of every run of the experiment, with a manifest"),
                Key("mix.tokens", "a mixture's size; the most that repeats nothing by default", defines_work=True),
                Key("columns", "the input's columns that a Parquet export carries; all by default, and [] for none"),
                Key("count_tokens", "false leaves out the count of GPT-2's tokens, and the time that it takes"),
            ),
            work="export.command:make_documents",
            work_of_a_point="data:make_funnels",
            answer="export.command:export",
            destination="export.command:destination",
            answers_in_a_job=True,
            merges_sweeps=False,
            runs_key="streams",
        ),
        Command(
            name="classifier",
            summary="label documents with a teacher, train a student, or test one: classifier label|train|test",
            example="classifier train classifier.labels=labels.jsonl out=student",
            keys=(
                Key("classifier.teacher", "label: the chat model that scores documents"),
                Key("classifier.url", "label: the address of a server that has it"),
                Key("classifier.rubric", "label: education, mathematics, or your own file"),
                Key("classifier.sample", "label, train: how many documents to draw"),
                Key("classifier.labels", "train, test: a JSONL file with text and score"),
                Key("classifier.positives", "train: corpora of good pages, in place of labels"),
                Key("classifier.negatives", "train: corpora of random pages"),
                Key("classifier.student", "train: encoder or fasttext"),
                Key("classifier.model", "test: the classifier to test"),
                Key("out", "the labels' file, or the student's folder"),
            ),
            answer="classifier.command:classifier",
            destination="classifier.command:destination",
            action_key="classifier.action",
        ),
        Command(
            name="thresholds",
            summary="derive FineWeb2's thresholds for a language from a reference corpus",
            example="thresholds variant=raw language=spa_Latn source=jsonl source.path=wiki.jsonl out=mine",
            keys=(
                Key("tail", "the share of the corpus that each threshold removes"),
                Key("out", "the folder to write the language's file into"),
            ),
            answer="thresholds:thresholds",
            destination="thresholds:destination",
        ),
        Command(
            name="verify",
            summary="check every file in the store, and mark what is damaged to be rebuilt; exits 1 on damage",
            example="verify workdir=workdir",
            answer="verify:verify",
            is_offline=True,
            reads_experiment=False,
        ),
        Command(
            name="gc",
            summary="list the store entries that no experiment uses; delete=true deletes them",
            example="gc forget=demo delete=true",
            keys=(
                Key("delete", "true deletes them", is_refused_elsewhere=True),
                Key("forget", "an experiment's name or id, whose entries are given up too", is_refused_elsewhere=True),
            ),
            answer="gc:collect_garbage",
            is_offline=True,
            reads_experiment=False,
        ),
    )
}


def load(reference: str) -> Callable[..., Any]:
    """The function that a command names as "MODULE:FUNCTION"."""
    module, _, function = reference.partition(":")
    return getattr(import_module(f"{__package__}.{module}"), function)
