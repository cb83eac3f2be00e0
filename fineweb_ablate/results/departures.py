"""Where one of the paper's ablations, as it is set up here, departs from the paper."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version

from fineweb_ablate.config import PACKAGED, packaged_rules, read_packaged
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.recipe import Filter
from fineweb_ablate.experiment.settings import Config, PaperConfig
from fineweb_ablate.text import counted

PAPER_SEEDS = 2


def departures(experiment: Experiment, notes_on_items: Sequence[str]) -> list[str]:
    """A sentence for each. There are none for an experiment that is not the paper's."""
    paper = experiment.config.experiment.paper
    if not paper:
        return []
    return [
        *_in_training(experiment.config, paper),
        *_in_input(experiment, paper),
        *_in_recipes(experiment),
        *notes_on_items,
        *filter(None, paper.departures),
    ]


def _in_training(config: Config, paper: PaperConfig) -> Iterator[str]:
    ours = asdict(config.scale)
    papers = read_packaged(PACKAGED / "scale" / "paper.yaml")
    papers["train"]["steps"] = paper.steps
    values = {key: (ours[group][key], value) for group in ("model", "train") for key, value in papers[group].items()}
    values |= {key: (ours[key], papers[key]) for key in ("tokenizer", "start_from")}
    if changed := [f"{key} {here}, not {there}" for key, (here, there) in values.items() if here != there]:
        yield f"The model and its training: {'; '.join(changed)}."
    if config.experiment.design == "factorial":
        yield "The design is factorial: a gain is a mean over the other filters' states. The paper tests each alone."
    elif config.experiment.adds_seeds:
        yield f"Seeds are added until a verdict is decided. The paper has {PAPER_SEEDS} for each variant."
    elif len(config.experiment.seeds) != PAPER_SEEDS:
        yield f"Seeds for each variant: {len(config.experiment.seeds)}, not {PAPER_SEEDS}."
    if config.experiment.metric != "aggregate":
        yield f"Verdicts are by {config.experiment.metric}, not accuracy."


def _in_input(experiment: Experiment, paper: PaperConfig) -> Iterator[str]:
    source = experiment.config.source
    if source.format != "commoncrawl" or source.snapshots != paper.snapshots:
        ours = ", ".join(source.snapshots) or source.path or "the simulated crawl"
        papers = paper.snapshots[0] if len(paper.snapshots) == 1 else f"{len(paper.snapshots)} snapshots"
        yield f"The input is {ours}, not Common Crawl's {papers}."
    if source.files == "auto":
        yield "Only as many files of each snapshot are read as the runs need."
    elif source.files:
        yield f"Only {counted(source.files, 'file of each snapshot is', 'files of each snapshot are')} read."


def _in_recipes(experiment: Experiment) -> Iterator[str]:
    config, recipes = experiment.config, experiment.recipes.values()
    if left_out := [name for name in config.experiment.variants if name not in experiment.variants]:
        yield f"Not run: {', '.join(left_out)}."
    if changed := [name for name, rule in packaged_rules().items() if config.rules[name] != rule]:
        yield f"These rules are changed: {', '.join(changed)}."
    if any(recipe.source.has_html and recipe.extractor == "trafilatura" for recipe in recipes):
        yield f"trafilatura is version {version('trafilatura')}, not 1.8 or older, and carries no state between pages."
    calls = [step.call for recipe in recipes for step in recipe.steps if isinstance(step, Filter) and step.call]
    if any(call.name == "language" and str(call.arguments.get("model")) != "lid.176.bin" for call in calls):
        yield "The language model is not the paper's, which is rules.language.args.model=lid.176.bin."
    if any(call.name in ("gopher", "line_shape") for call in calls):
        yield "The rules are datatrove 0.10's, whose words, stop words and line endings are not the paper's."
