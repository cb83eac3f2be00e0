"""One of the paper's ablations, beside what the paper found and how it was set up."""

from collections.abc import Iterator
from dataclasses import asdict
from importlib.metadata import version

import yaml

from fineweb_ablate.config import PACKAGED, packaged_rules
from fineweb_ablate.experiment.recipe import Filter
from fineweb_ablate.experiment.settings import PaperConfig, Published
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report import notes
from fineweb_ablate.report.tables import Column, Table
from fineweb_ablate.results.findings import Findings

PAPER_SEEDS = 2
COLUMNS = [
    Column("variant"),
    *(Column(title, ".2f") for title in ("published score", "our score, last", "our score, mean")),
    *(Column(title, ".2f") for title in ("published removed", "our removed")),
    Column("our verdict"),
]


def tables(results: Findings) -> dict[str, Table]:
    if not (paper := results.config.experiment.paper):
        return {}
    means, rows = results.mean_scores(), []
    for name in results.config.experiment.variants:
        published, verdict = paper.published.get(name, Published()), results.verdicts.get(name, {})
        ours = means.get(name, {})
        shares = ours.get("last_aggregate"), ours.get("aggregate"), verdict.get("tokens_removed")
        last, mean, removed = (None if share is None else 100 * share for share in shares)
        rows.append([name, published.score, last, mean, published.removed, removed, verdict.get("verdict")])
    return {"paper": Table(COLUMNS, rows)}


def departures(graph: Graph) -> list[str]:
    if not (paper := graph.config.experiment.paper):
        return []
    return [*_training(graph, paper), *_data(graph, paper), *notes.on_items(graph), *filter(None, paper.departures)]


def _training(graph: Graph, paper: PaperConfig) -> Iterator[str]:
    settings, ours = graph.config.experiment, asdict(graph.config.scale)
    theirs = yaml.safe_load((PACKAGED / "scale" / "paper.yaml").read_bytes())
    theirs["train"]["steps"] = paper.steps
    pairs = {key: (ours[group][key], value) for group in ("model", "train") for key, value in theirs[group].items()}
    pairs |= {key: (ours[key], theirs[key]) for key in ("tokenizer", "start_from")}
    if changed := [f"{key} {own}, not {value}" for key, (own, value) in pairs.items() if own != value]:
        yield f"The model and its training: {'; '.join(changed)}."
    if len(settings.seeds) != PAPER_SEEDS:
        yield f"Seeds for each variant: {len(settings.seeds)}, not {PAPER_SEEDS}."
    if settings.metric != "aggregate":
        yield f"Verdicts are by {settings.metric}, not accuracy."


def _data(graph: Graph, paper: PaperConfig) -> Iterator[str]:
    experiment, source = graph.experiment, graph.config.source
    snapshots = paper.snapshots[0] if len(paper.snapshots) == 1 else f"{len(paper.snapshots)} snapshots"
    if source.format != "commoncrawl" or source.snapshots != paper.snapshots:
        ours = ", ".join(source.snapshots) or source.path or "the simulated crawl"
        yield f"The input is {ours}, not Common Crawl's {snapshots}."
    if source.files:
        yield f"Only {source.files:,} files of each snapshot are read."
    if left_out := [name for name in graph.config.experiment.variants if name not in experiment.variants]:
        yield f"Not run: {', '.join(left_out)}."
    if changed := [name for name, rule in packaged_rules().items() if graph.config.rules[name] != rule]:
        yield f"These rules are changed: {', '.join(changed)}."

    recipes = experiment.recipes.values()
    calls = [step.call for recipe in recipes for step in recipe.steps if isinstance(step, Filter) and step.call]
    if any(recipe.source.has_html and recipe.extractor == "trafilatura" for recipe in recipes):
        yield f"trafilatura is version {version('trafilatura')}, not 1.8 or older, and carries no state between pages."
    if any(call.name == "language" and str(call.arguments["model"]) != "lid.176.bin" for call in calls):
        yield "The language model is not the paper's, which is rules.language.args.model=lid.176.bin."
    if any(call.name in ("gopher", "line_shape") for call in calls):
        yield "The rules are datatrove 0.10's, whose words, stop words and line endings are not the paper's."
