"""The plan command. It computes nothing and needs no network."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from data_pipeline.user_cache import cache_folder
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.commands.plan.checkpoints import plan_checkpoints
from fineweb_ablate.commands.plan.cost import estimate, inodes_of_runs
from fineweb_ablate.commands.plan.display import display
from fineweb_ablate.commands.plan.gpu_time import hours_for_base, hours_per_run, speed_for
from fineweb_ablate.commands.plan.ladder import display_ladder, plan_ladder, totals_of
from fineweb_ablate.commands.plan.models import unknown_of_models
from fineweb_ablate.commands.plan.power import detectable_effect
from fineweb_ablate.commands.plan.rewrites import plan_rewrites, totals_of_rewrites, unknown_of_rewrites
from fineweb_ablate.commands.plan.supply import supply_of
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.runs import BASE
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.downloads import count_missing_downloads
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.graph.forecast import forecast_tasks
from fineweb_ablate.results.catalog import StoredExperiment
from fineweb_ablate.results.cataloguing import catalog_of
from fineweb_ablate.results.progress import Work, notes_on_unlisted, stored_labels, survey
from fineweb_ablate.results.recall import as_stored
from fineweb_ablate.store.records import Recorder
from fineweb_ablate.store.tasks import FREE, Cost, Task, walk
from fineweb_ablate.text import counted
from fineweb_ablate.workflow.added_seeds import notes_on_unused_budget
from fineweb_ablate.workflow.assets import all_assets
from fineweb_ablate.workflow.factorial import check_design
from fineweb_ablate.workflow.order import Workflow
from fineweb_ablate.workflow.rounds import current_round
from fineweb_ablate.workflow.stale import History, needs_consent

BYTES_PER_EXPORTED_PARAMETER = 4
# Three saved states, each with Adam's two moments.
BYTES_PER_TRAINING_PARAMETER = 36


def plan(workflow: Workflow) -> Outcome:
    if workflow.graph.config.checkpoints:
        return plan_checkpoints(workflow.graph)
    if budget := workflow.graph.config.gpu_hours:
        # That module loads SciPy, which most commands do without.
        from fineweb_ablate.commands.plan.budget import plan_budget

        return plan_budget(workflow.graph.experiment, budget)
    return plan_work(workflow)


def plan_work(workflow: Workflow) -> Outcome:
    """What the experiment's own runs and their data still take."""
    experiment = current_round(workflow.graph.experiment)
    summary = _plan_of(experiment, workflow.recorder)
    scales = plan_ladder(experiment, summary, partial(_plan_of, recorder=workflow.recorder))
    return Outcome(
        json=summary | totals_of(scales) | {"scales": scales},
        display=[*display(summary), *display_ladder(scales)],
        notes=[*experiment.notes, *notes_on_unused_budget("plan", experiment.config)],
    )


def _plan_of(experiment: Experiment, recorder: Recorder) -> dict[str, Any]:
    """The plan of one round, at one scale."""
    graph, config = Graph(experiment), experiment.config
    stored = as_stored(experiment, catalog_of(graph))
    all_work = survey(stored)
    chosen_recipes = experiment.recipes_to_supply if experiment.variants else []
    # Those whose input files are known.
    listed_recipes = [name for name in chosen_recipes if name in stored.catalog.recipes]
    data_targets = _data_targets(graph, stored, listed_recipes)
    tasks = _tasks_by_name(graph, stored, data_targets)
    missing_data = [tasks[name] for work in all_work if not work.run for name in work.missing]
    data_cost = estimate(graph, listed_recipes, data_targets, missing_data)

    further_runs = _runs_not_laid_out(experiment)
    training = _training_cost(all_work, further_runs, config)
    exported_parameters = (
        training["runs_left"] * len(config.scale.train.checkpoint_steps) * config.scale.model.parameters
    )
    stages = _stages(
        all_work, data_cost.by_stage | {"train": Cost(0, BYTES_PER_EXPORTED_PARAMETER * exported_parameters)}
    )
    inodes = data_cost.inodes_by_stage | inodes_of_runs(graph, training["runs_left"])
    for stage, row in stages.items():
        row["inodes"] = inodes.get(stage, 0)
    rewrites = plan_rewrites(graph, listed_recipes)
    summary: dict[str, Any] = {
        "parameters": config.scale.model.parameters,
        "tokens_per_run": config.scale.tokens,
        "design": config.experiment.design,
        "runs": len(stored.chosen_runs) + further_runs,
        **training,
        "cpu_hours": None if stored.catalog.not_fetched else sum(row["cpu_hours"] for row in stages.values()),
        "cpu_share_measured": data_cost.measured,
        "disk_gb": sum(row["disk_gb"] for row in stages.values()),
        "inodes": sum(row["inodes"] for row in stages.values()),
        "disk_gb_while_training": BYTES_PER_TRAINING_PARAMETER * config.scale.model.parameters / 1e9,
        "stages": stages,
        "models": [work._asdict() for work in data_cost.model_work],
        "supply": {name: supply_of(graph, name, name in listed_recipes) for name in chosen_recipes},
        "rewrites": rewrites,
        "rewrite_totals": totals_of_rewrites(rewrites),
        "detectable": detectable_effect(stored, config.plan.noise),
        "stale": list(_stale(all_work, tasks, History(experiment, recorder), config)),
        "missing_assets": list(dict.fromkeys(_missing_assets(graph, stored, listed_recipes, missing_data))),
        "reused": stored_labels(stored, all_work),
    }
    summary["unknown"] = [
        *notes_on_unlisted(stored.catalog),
        *_unknown_runs(experiment, summary),
        *_unknown(summary, data_cost.unsized),
        *unknown_of_rewrites(rewrites),
    ]
    return summary


def _data_targets(graph: Graph, stored: StoredExperiment, recipes: Sequence[str]) -> list[Task]:
    targets = list(graph.items.values())
    for name in recipes:
        variant = graph.variant(name)
        targets += filter(None, [*variant.funnel_tasks, variant.training_supply, graph.contamination(name)])
    targets += forecast_tasks(graph, recipes).values()
    runs = filter(None, [stored.catalog.base_run, *stored.chosen_runs])
    return targets + [graph.stream(entries.run) for entries in runs if entries.stream]


def _tasks_by_name(graph: Graph, stored: StoredExperiment, data_targets: Sequence[Task]) -> dict[str, Task]:
    """The tasks behind the catalog's names."""
    runs = filter(None, [stored.catalog.base_run, *stored.chosen_runs])
    goals = [task for entries in runs if entries.train for task in graph.goals(entries.run, bool(entries.evals))]
    tasks: dict[str, Task] = {}
    for task in walk([*data_targets, *goals]):
        tasks.setdefault(task.name, task)
    return tasks


def _training_cost(all_work: Sequence[Work], further_runs: int, config: Config) -> dict[str, Any]:
    untrained = [work for work in all_work if work.stage == "train" and not work.done]
    # Runs that are known to have the same tokens are one.
    runs_left = len({work.missing[0] if work.missing else work.name for work in untrained if work.run != BASE})
    runs_left += further_runs
    run_hours = hours_per_run(config)
    speed = speed_for(config)
    base_hours = hours_for_base(config) if runs_left and any(work.run == BASE for work in untrained) else 0.0
    return {
        "runs_left": runs_left,
        "gpu_hours": run_hours * runs_left + base_hours,
        "gpu_hours_for_base": base_hours,
        "gpu_hours_per_run": run_hours,
        "mfu": config.plan.mfu,
        "peak_tflops": config.plan.peak_tflops,
        "tokens_per_second": speed and speed.tokens_per_second,
        "speed": speed and asdict(speed),
    }


def _stages(all_work: Sequence[Work], costs: dict[str, Cost]) -> dict[str, dict[str, Any]]:
    stages: dict[str, dict[str, Any]] = {}
    for work in all_work:
        cost = costs.get(work.stage, FREE)
        row = stages.setdefault(
            work.stage, {"cached": 0, "left": 0, "cpu_hours": cost.seconds / 3600, "disk_gb": cost.bytes / 1e9}
        )
        row["cached"] += work.done
        row["left"] += work.total - work.done
    return stages


def _stale(
    all_work: Sequence[Work], tasks: dict[str, Task], history: History, config: Config
) -> Iterator[dict[str, Any]]:
    """A row for each stage and reason, and then one for each run."""
    counts = Counter[tuple[str, str]]()
    examples: dict[tuple[str, str], str] = {}
    for task in (tasks[name] for work in all_work if work.stage != "train" for name in work.missing):
        if reasons := history.why_stale(task):
            kind = (task.stage.name, "; ".join(reasons))
            counts[kind] += 1
            examples.setdefault(kind, task.label)
    for kind, count in counts.items():
        yield {"task": examples[kind], "tasks": count, "reason": f"{kind[1]}."}

    consent = " It needs retrain=true." if needs_consent(config, bool(history.changed_code)) else ""
    for work in all_work:
        if work.stage != "train" or work.done:
            continue
        if work.missing and (reasons := history.why_trained_again(tasks[work.missing[0]])):
            yield {"task": work.name, "tasks": 1, "reason": f"{'; '.join(reasons)}.{consent}"}
        elif not work.missing and history.has_finished(work.name, config.scale):
            yield {"task": work.name, "tasks": 1, "reason": f"its data is to be built anew, and may change.{consent}"}


def _missing_assets(
    graph: Graph, stored: StoredExperiment, recipes: Sequence[str], missing: Sequence[Task]
) -> Iterator[str]:
    yield from (name for name in all_assets(graph.experiment) if not (cache_folder() / name).exists())
    yield from stored.catalog.not_fetched
    from_hub = [task for task in missing if task.stage.name == "items" and task.context.get("origin") == "hub"]
    if from_hub:
        yield f"the items of {', '.join(dict.fromkeys(task.settings['task'] for task in from_hub))}"
    if count := count_missing_downloads(map(graph.extracts, recipes), graph.store):
        yield f"{count:,} remote input files"


def _unknown_runs(experiment: Experiment, summary: dict[str, Any]) -> Iterator[str]:
    """The runs that the plan's figures leave out."""
    settings, budget = experiment.config.experiment, experiment.config.budget
    if not experiment.variants:
        yield "Which runs there are: choose experiment=NAME or variant=NAME."
    elif settings.design == "factorial" and not experiment.variant_seeds:
        yield (
            "The factorial design, which depends on what the candidates remove. The figures are for its expected runs, "
            "without a confirmation. Run `data`, and plan again."
        )
    elif settings.design == "factorial" and summary["runs_left"]:
        yield "Whether the design finds a recipe, which then takes further runs to confirm."
    elif settings.adds_seeds and summary["runs_left"] and budget is None:
        yield "The seeds that later rounds add. Give budget=N to see the most that they can cost."
    elif settings.adds_seeds and summary["runs_left"] and budget and budget > summary["runs"]:
        further_runs = int(budget) - summary["runs"]
        hours = further_runs * summary["gpu_hours_per_run"]
        runs = counted(further_runs, "more run")
        yield f"The seeds that later rounds add: at most {runs}, or {hours:,.2f} GPU-hours."


def _runs_not_laid_out(experiment: Experiment) -> int:
    """The runs that a factorial design is expected to have, until its data allows it to be laid out."""
    settings = experiment.config.experiment
    if settings.design != "factorial" or not experiment.variants or experiment.variant_seeds:
        return 0
    # That module loads SciPy, which most commands do without.
    from fineweb_ablate.verdicts.design import as_matrix, runs_needed

    candidates = check_design(experiment)
    return settings.runs or runs_needed(as_matrix(list(candidates.added), candidates.rivals))


def _unknown(summary: dict[str, Any], unsized_files: int) -> Iterator[str]:
    """What the plan cannot know yet, and how to find it out."""
    if names := [name for name, row in summary["supply"].items() if row["tokens"] is None]:
        yield f"The tokens that these keep: {', '.join(names)}. Run `data` on a few of the files, and plan again."
    if any(row["files_read"] not in (None, row["files"]) for row in summary["supply"].values()):
        yield "How many more duplicates all the files hold than those read. Leave a margin on the files needed."
    yield from unknown_of_models(summary["models"])
    if unsized_files:
        yield f"The size of {counted(unsized_files, 'input file')}, whose time and space are not counted."
    if summary["detectable"]["in_noise"] and not summary["detectable"]["noise"]:
        yield "The noise between runs. Two finished seeds of two variants measure it, or set plan.noise."
