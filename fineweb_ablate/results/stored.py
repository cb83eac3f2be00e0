"""An experiment's scores and verdicts, as far as the store holds them."""

from typing import Any

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.results.comparable import check_comparable, other_settings
from fineweb_ablate.results.findings import Findings, Overlap, RunResult
from fineweb_ablate.results.funnel import read_funnel
from fineweb_ablate.results.item_error import item_error
from fineweb_ablate.results.judge import judge, pairs_of
from fineweb_ablate.results.removed import sample_removed
from fineweb_ablate.stages.train import read_log
from fineweb_ablate.store.keys import key_of
from training.config import LOG


def collect(graph: Graph) -> Findings:
    """Reads every variant even when one is selected, so that narrowing does not change an interval."""
    experiment, config = graph.experiment, graph.config
    selected = experiment.chosen_variants
    stored = [name for name in experiment.recipes if graph.is_stored(*graph.variant(name).funnel_tasks)]
    funnels = {name: read_funnel(graph, name) for name in stored}
    runs = {run: read_run(graph, run) for run in graph.runs(experiment.variants)}
    finished = [result for result in runs.values() if result]
    absent = [run for run, result in runs.items() if not result]
    different = other_settings(graph, absent)
    missing = {run: _failure(graph, run) or different.get(run) or _progress(graph, run) for run in absent}

    has_pairs = any(pairs_of(finished, *pair) for pair in experiment.references.items())
    if finished and different and experiment.references and not (has_pairs or experiment.narrowed_to):
        run = next(iter(different))
        raise UserError(f"Runs that differ in more than their data are not compared: {run} is {different[run]}.")
    if not finished:
        run = next(iter(different or missing))
        raise UserError(
            f"{graph.store} holds no scored run of {experiment.name} with these settings ({run}: {missing[run]}). "
            "Give `report` the overrides that `run` had, or use `run`."
        )
    notes = check_comparable(graph, [result.run for result in finished])
    verdicts = {name: row for name, row in _judge(graph, finished, missing).items() if name in selected}
    removed = [document for name in selected if name in funnels for document in sample_removed(graph, name)]
    name, variants, metric = experiment.name, experiment.variants, config.experiment.metric
    overlap = {name: own for name, funnel in funnels.items() if (own := _overlap(graph, name, funnel.tokens_kept))}
    return Findings(
        *(config, name, variants, metric, finished, missing, verdicts),
        *("tokens", funnels, removed, notes, experiment.sweep, overlap),
    )


def _overlap(graph: Graph, recipe: str, tokens: int) -> Overlap | None:
    if not ((task := graph.contamination(recipe)) and graph.is_stored(task)):
        return None
    counts = graph.entry(task).counts
    found = zip(graph.config.eval.all_tasks, counts["found"], counts["items"], strict=True)
    return Overlap(
        counts["documents"], counts["tokens"] / (tokens or 1), {name: n / (of or 1) for name, n, of in found}
    )


def read_run(graph: Graph, run: Run) -> RunResult | None:
    if not (
        graph.has_stream(run) and graph.is_stored(*graph.items.values()) and graph.is_stored(*graph.all_evals(run))
    ):
        return None
    trained = graph.entry(graph.train(run))
    losses = [step["loss"] for step in read_log(trained.path)] if (trained.path / LOG).exists() else []
    if len(losses) != graph.config.scale.train.steps:  # The log was cut.
        losses = []
    tokens_at = graph.config.scale.tokens_at
    checkpoints = {float(tokens_at(step)): graph.scores(tasks) for step, tasks in graph.evals(run).items()}
    return RunResult(run, trained.key, checkpoints, losses)


def _failure(graph: Graph, run: Run) -> str | None:
    if not graph.has_stream(run):
        return None
    tasks = [graph.train(run), *(graph.all_evals(run) if graph.is_stored(*graph.items.values()) else ())]
    files = (graph.entry(task).failure_file for task in tasks if not graph.is_stored(task))
    return next((f"failed: {file.read_text()}" for file in files if file.exists()), None)


def _progress(graph: Graph, run: Run) -> str:
    if not graph.has_stream(run):
        return "its data is not built"
    return "trained, and not scored" if graph.is_stored(graph.train(run)) else "not trained"


def _judge(graph: Graph, runs: list[RunResult], missing: dict[Run, str]) -> dict[str, dict[str, Any]]:
    settings, references = graph.config.experiment, graph.experiment.references
    # A mixture has no supply of its own to compare.
    unmixed = (pair for pair in references.items() if graph.experiment.mixtures.keys().isdisjoint(pair))
    removed = {name: _tokens_removed(graph, name, reference) for name, reference in unmixed}
    limit = settings.max_tokens_removed
    if limit is not None and any(removed.get(result.run.variant, 0) is None for result in runs):
        raise UserError("experiment.max_tokens_removed needs token counts that the store lacks. Run `data` first.")
    verdicts = judge(
        *(runs, missing, references, str(settings.baseline), settings.metric, graph.config),
        {name: _subject(graph, name, reference) for name, reference in references.items()},
        too_costly=[name for name, share in removed.items() if limit is not None and (share or 0) > limit],
        unchanged=[name for name, reference in references.items() if _same_data(graph, name, reference)],
    )
    errors = item_error(graph, {name: pairs_of(runs, name, reference) for name, reference in references.items()})
    return {
        name: row | {"tokens_removed": removed.get(name), "item_error": errors[name]} for name, row in verdicts.items()
    }


def _subject(graph: Graph, *variants: str) -> str:
    """The same for any seeds."""
    data = sorted(graph.stream(Run(name, 0)).key for name in variants)
    return key_of([data, graph.config.scale.model, graph.config.scale.train])


def _tokens_removed(graph: Graph, variant: str, reference: str) -> float | None:
    supplies = [graph.variant(name).supply for name in (variant, reference)]
    if not graph.is_stored(*supplies):
        return None
    ours, theirs = (graph.entry(supply).counts["tokens"] for supply in supplies)
    return 1 - ours / theirs if theirs else None


def _same_data(graph: Graph, variant: str, reference: str) -> bool:
    """Whether both have the same token stream, for every seed that is stored for both."""
    pairs = zip(*(map(graph.stream, graph.runs([name])) for name in (variant, reference)), strict=True)
    stored = [{graph.entry(task).counts["fingerprint"] for task in pair} for pair in pairs if graph.is_stored(*pair)]
    return {len(fingerprints) for fingerprints in stored} == {1}
