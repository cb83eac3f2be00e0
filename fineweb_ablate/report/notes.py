"""What a reader must know before trusting a result."""

from collections.abc import Mapping, Sequence
from itertools import combinations

from eval.benchmarks import TASKS
from fineweb_ablate.experiment import Experiment
from fineweb_ablate.funnel import Funnel
from fineweb_ablate.recipe import Dedup
from fineweb_ablate.results import Results
from fineweb_ablate.stages.graph import Graph

PAPER_PARAMETERS = 1.7e9
PAPER_TOKENS = 28e9
PAPER_ITEMS = 1000
SECOND_COPIES_NOTED = 0.01


def on_source(experiment: Experiment, problems: Sequence[str]) -> list[str]:
    notes = [*experiment.notes]
    if any(recipe.source.format == "sample" for recipe in experiment.recipes.values()):
        notes.append("This crawl is simulated: real prose in made-up pages, mixed with junk. It is not the web.")
    if problems:
        notes.append(f"Some records could not be read, and are counted as dropped. The first: {problems[0]}")
    return notes


def on_data(experiment: Experiment, funnels: Mapping[str, Funnel]) -> list[str]:
    notes = on_source(experiment, [problem for funnel in funnels.values() for problem in funnel.problems])
    if past_limits := max(
        (sum(f.dropped.get(r, 0) for r in ("too_large", "too_deep")) for f in funnels.values()), default=0
    ):
        notes.append(f"{past_limits:,} records are past the limits on size or nesting, and are counted as dropped.")
    if without_url := max((funnel.without_url for funnel in funnels.values()), default=0):
        notes.append(f"{without_url:,} documents have no URL, and pass any URL filter.")
    return notes + [f"Variant {name} keeps no documents." for name, f in funnels.items() if not f.documents_kept]


def on_training(experiment: Experiment, funnels: Mapping[str, Funnel]) -> list[str]:
    notes = on_data(experiment, funnels)
    for variant in experiment.variants if experiment.config.experiment.allow_repeats else ():
        for name, tokens in experiment.tokens_from(variant).items():
            if name in funnels and 0 < (supply := funnels[name].stream_tokens) <= tokens:
                data = "its data" if name == variant else name
                notes.append(f"Variant {variant} repeats {data}: a run makes {tokens / supply:.2f} passes over it.")
    for variant in experiment.mixtures:
        if (share := _second_copies(experiment, variant, funnels)) >= SECOND_COPIES_NOTED:
            notes.append(
                f"Variant {variant} mixes variants of one source: up to {share:.0%} of a run's tokens are likely to be "
                "second copies. More input files make that fewer."
            )
    return notes


def _second_copies(experiment: Experiment, mixture: str, funnels: Mapping[str, Funnel]) -> float:
    """The expected share, if the smaller of two ingredients lies wholly within the larger."""
    drawn = {name: tokens for name, tokens in experiment.tokens_from(mixture).items() if name in funnels}
    copies = sum(
        drawn[one] * drawn[other] / max(funnels[one].stream_tokens, funnels[other].stream_tokens, 1)
        for one, other in combinations(drawn, 2)
        if experiment.recipes[one].source == experiment.recipes[other].source
    )
    return min(1, copies / experiment.config.scale.tokens)


def on_items(graph: Graph) -> list[str]:
    settings, differences = graph.config.eval, []
    if len(graph.items) < len(TASKS):
        differences.append(f"only {', '.join(graph.items)}")
    if settings.limit != PAPER_ITEMS:
        differences.append(f"up to {settings.limit:,} items a task, not {PAPER_ITEMS:,}")
    if settings.pool_subjects and "mmlu" in graph.items:
        differences.append("MMLU's subjects pooled")
    if settings.data == "packaged" and any(task.startswith("arc") for task in graph.items):
        differences.append("ARC's validation split, not its test split")
    if "hellaswag" in graph.items and not graph.item_entries["hellaswag"].counts["has_wikihow"]:
        differences.append("HellaSwag's ActivityNet rows only")
    return [f"These are not the paper's benchmark items: {'; '.join(differences)}."] if differences else []


def on_results(graph: Graph, results: Results) -> list[str]:
    experiment, scale = results.experiment, graph.config.scale
    notes = on_training(experiment, results.funnels)
    if results.missing:
        notes.append(f"Runs still missing, and left out: {', '.join(map(str, results.missing))}. `run` adds them.")
    if scale.model.parameters < PAPER_PARAMETERS or scale.tokens < PAPER_TOKENS:
        notes.append(
            f"This is a screen: {scale.model.parameters:,} parameters on {scale.tokens:,} tokens. "
            "Confirm at a larger scale what you mean to keep."
        )

    def dedups(variant: str) -> set[str]:
        steps = (step for name in experiment.tokens_from(variant) for step in experiment.recipes[name].steps)
        return {repr(step) for step in steps if isinstance(step, Dedup)}

    for name in results.verdicts:
        share = min(graph.variant(recipe).share_sampled or 0 for recipe in experiment.tokens_from(name))
        if share != 1 and dedups(name) != dedups(experiment.references[name]):
            seen = f"{100 * share:.2g}% of the source's files" if share else "only these input files"
            notes.append(
                f"Deduplication in {name} saw {seen}. A sample of a crawl hides most duplicates, and so their effect."
            )
    return notes + on_items(graph)
