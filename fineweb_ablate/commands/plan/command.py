"""The plan command. It computes nothing and needs no network."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from fineweb_ablate.commands.fetch import all_assets, downloads
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.plan.cost import Cost, estimate
from fineweb_ablate.commands.plan.power import detectable_effect
from fineweb_ablate.commands.plan.supply import supply_of
from fineweb_ablate.experiment.runs import BASE
from fineweb_ablate.inputs.assets import cache_folder
from fineweb_ablate.report.tables import Column, Table
from fineweb_ablate.report.terminal import render
from fineweb_ablate.results.progress import Survey
from fineweb_ablate.verdicts.metrics import METRICS
from fineweb_ablate.workflow.order import Pipeline
from fineweb_ablate.workflow.stale import History, is_guarded, retrained

BYTES_PER_EXPORTED_PARAMETER = 4
# Three saved states, each with Adam's two moments.
BYTES_PER_TRAINING_PARAMETER = 36


def plan(pipeline: Pipeline) -> Outcome:
    graph, survey = pipeline.graph, Survey(pipeline)
    scale, settings, experiment = graph.config.scale, graph.config.plan, graph.experiment
    data = estimate(graph, survey.recipes, survey.targets, survey.missing)
    # Runs that are known to have the same tokens are one.
    left = [work for work in survey.work if work.stage == "train" and not work.done]
    to_train = len({work.missing[0].key if work.missing else work.name for work in left if work.run != BASE})
    hours = scale.model.flops_per_token * scale.tokens / (settings.mfu * settings.peak_tflops * 1e12) / 3600
    base = graph.config.anneal.base if to_train and any(work.run == BASE for work in left) else None
    base_hours = hours * base.steps / scale.train.steps if base else 0
    exports = to_train * len(scale.train.checkpoint_steps) * BYTES_PER_EXPORTED_PARAMETER * scale.model.parameters
    costs = data.by_stage | {"train": Cost(0, exports)}

    stages: dict[str, dict[str, Any]] = {}
    for work in survey.work:
        cost = costs.get(work.stage, Cost(0, 0))
        row = stages.setdefault(work.stage, {"cached": 0, "left": 0, "cpu_hours": cost.seconds / 3600})
        row |= {"cached": row["cached"] + work.done, "left": row["left"] + work.total - work.done}
        row["disk_gb"] = cost.bytes / 1e9
    recipes = experiment.chosen_recipes if experiment.variants else []
    summary: dict[str, Any] = {
        "parameters": scale.model.parameters,
        "tokens_per_run": scale.tokens,
        "runs": len(survey.runs),
        "runs_left": to_train,
        "gpu_hours": hours * to_train + base_hours,
        "gpu_hours_for_base": base_hours,
        "gpu_hours_per_run": hours,
        "mfu": settings.mfu,
        "peak_tflops": settings.peak_tflops,
        "cpu_hours": None if survey.not_fetched else sum(row["cpu_hours"] for row in stages.values()),
        "cpu_share_measured": data.measured,
        "disk_gb": sum(row["disk_gb"] for row in stages.values()),
        "disk_gb_while_training": BYTES_PER_TRAINING_PARAMETER * scale.model.parameters / 1e9,
        "stages": stages,
        "supply": {name: supply_of(graph, name, name in survey.recipes) for name in recipes},
        "detectable": detectable_effect(graph, survey.streams.keys() >= {*graph.runs(experiment.variants)}),
        "stale": list(_stale(pipeline, survey)),
        "missing_assets": list(_missing_assets(survey)),
    }
    summary["unknown"] = [*survey.unknown, *_unknown(summary, data.unsized)]
    return Outcome(summary, list(_display(summary)), [*experiment.notes])


def _stale(pipeline: Pipeline, survey: Survey) -> Iterator[dict[str, Any]]:
    history = History(pipeline.graph, pipeline.executor.ledger)
    consent = " It needs retrain=true." if is_guarded(pipeline.graph) else ""
    found, examples = Counter[tuple[str, str]](), dict[tuple[str, str], str]()
    for task in [*survey.missing, *(task for work in survey.work if work.stage == "eval" for task in work.missing)]:
        if reasons := history.reasons(task):
            found[kind := (task.stage.name, "; ".join(reasons))] += 1
            examples.setdefault(kind, task.label)
    for kind, count in found.items():
        yield {"task": examples[kind], "tasks": count, "reason": f"{kind[1]}."}
    for work in (work for work in survey.work if work.stage == "train" and not work.done):
        if work.missing and (reasons := retrained(history, work.missing[0]) or history.reasons(work.missing[0])):
            needs = consent if retrained(history, work.missing[0]) else ""
            yield {"task": work.name, "tasks": 1, "reason": f"{'; '.join(reasons)}.{needs}"}
        elif not work.missing and history.manifests(work.name):
            yield {"task": work.name, "tasks": 1, "reason": f"its data is to be built anew, and may change.{consent}"}


def _missing_assets(survey: Survey) -> Iterator[str]:
    graph = survey.graph
    yield from (name for name in all_assets(graph) if not (cache_folder() / name).exists())
    yield from survey.not_fetched
    from_hub = (task for task in survey.missing if task.stage.name == "items" and task.context.get("origin") == "hub")
    if tasks := [task.settings["task"] for task in from_hub]:
        yield f"the items of {', '.join(tasks)}"
    files = (task for name in survey.recipes for task in downloads(graph, name))
    if count := len({task.key for task in files if not graph.entry(task).is_complete()}):
        yield f"{count:,} remote input files"


def _unknown(summary: dict[str, Any], unsized: int) -> Iterator[str]:
    if not summary["runs"]:
        yield "Which runs there are: choose experiment=NAME or variant=NAME."
    if names := [name for name, row in summary["supply"].items() if row["tokens"] is None]:
        yield f"The tokens that these keep: {', '.join(names)}. Run `data` on a few of the files, and plan again."
    if any(row["files_read"] not in (None, row["files"]) for row in summary["supply"].values()):
        yield "How many more duplicates all the files hold than those read. Leave a margin on the files needed."
    if (scoring := summary["stages"].get("classify")) and scoring["left"] and not scoring["cached"]:
        yield "The time that the classifiers take, so it is not counted. Run `data` on a few files, and plan again."
    if unsized:
        yield f"The size of {unsized:,} input files, so their time and space are not counted."
    if summary["detectable"]["in_noise"] and not summary["detectable"]["noise"]:
        yield "The noise between runs. Two finished seeds of two variants measure it, or set plan.noise."


def _display(summary: dict[str, Any]) -> Iterator[RenderableType]:
    counts = Column("cached", ","), Column("left", ","), Column("CPU-hours", ",.2f"), Column("disk, GB", ",.2f")
    yield render(Table([Column("stage"), *counts], [[name, *row.values()] for name, row in summary["stages"].items()]))
    if supply := summary["supply"]:
        keys = ("tokens", "tokens_needed", "files", "files_read", "files_needed")
        verdicts = {True: "yes", False: "no", None: "unknown"}
        rows = [[name, verdicts[row["enough"]], *map(row.get, keys)] for name, row in supply.items()]
        yield render(
            Table([Column("variant"), Column("enough"), *(Column(k.replace("_", " "), ",") for k in keys)], rows)
        )
    yield (
        "Runs: {runs_left} of {runs} to train, each {parameters:,} parameters on {tokens_per_run:,} tokens.\n"
        "GPU-hours: {gpu_hours:,.2f}, at {gpu_hours_per_run:,.2f} a run, assuming {mfu:.0%} MFU of {peak_tflops:g} "
        "TFLOP/s. Scoring is not counted.\n"
        "CPU-hours: {cpu}, {cpu_share_measured:.0%} of it by this store's own rates.\n"
        "Disk: {disk_gb:,.2f} GB more, and {disk_gb_while_training:,.2f} GB for each run while it trains."
    ).format(**summary, cpu="unknown" if summary["cpu_hours"] is None else f"{summary['cpu_hours']:,.2f}")
    if summary["gpu_hours_for_base"]:
        yield f"The GPU-hours include {summary['gpu_hours_for_base']:,.2f} for the base model."
    if (power := summary["detectable"])["in_noise"]:
        gain = f", or {power['effect']:.4f} in {METRICS[power['metric']].title}" if power["effect"] else ""
        yield (
            f"Smallest effect: {power['seeds']} seeds keep a gain of {power['in_noise']:.1f} times a run's standard "
            f"deviation{gain}, {power['power']:.0%} of the time."
        )
    elif summary["runs"]:
        yield "Smallest effect: none. A verdict takes two variants and two seeds."
    for row in summary["stale"]:
        others = f" and {row['tasks'] - 1:,} more" if row["tasks"] > 1 else ""
        yield f"Stale: {row['task']}{others}: {row['reason']}"
    if summary["missing_assets"]:
        yield f"To fetch: {'; '.join(summary['missing_assets'])}."
    yield from (f"Not known yet: {text}" for text in summary["unknown"])
