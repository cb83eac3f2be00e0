"""What a reader must know before trusting a result."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations

from eval.benchmarks import TASKS
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.recipe import Dedup
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.results.findings import Findings
from fineweb_ablate.results.funnel import Funnel, Supply, read_supplies
from fineweb_ablate.text import public

PAPER_PARAMETERS = 1.7e9
PAPER_TOKENS = 28e9
PAPER_ITEMS = 1000
SECOND_COPIES_NOTED = 0.01
MORE_OVERLAP_NOTED = 1.5


def on_source(experiment: Experiment, problems: Sequence[str]) -> list[str]:
    notes = [*experiment.notes]
    if any(recipe.source.format == "sample" for recipe in experiment.recipes.values()):
        notes.append("This crawl is simulated: real prose in made-up pages, mixed with junk. It is not the web.")
    names = (step.name for recipe in experiment.recipes.values() for step in recipe.steps)
    if (language := experiment.config.language) and {"language", "stop_words"} & set(names):
        notes.append(f"language={language} changes only the rules named fw2_. The others are set for English.")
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


def on_training(graph: Graph, funnels: Mapping[str, Funnel]) -> list[str]:
    experiment, supplies = graph.experiment, read_supplies(graph, funnels)
    notes = on_data(experiment, funnels) + on_held_out(graph, supplies) + on_repeats(experiment, supplies)
    return notes + on_annealing(experiment, supplies) + on_decontamination(graph, funnels)


def on_decontamination(graph: Graph, recipes: Iterable[str]) -> list[str]:
    settings, notes = graph.config.eval, []
    for step, index in (pair for name in recipes for pair in graph.variant(name).decontaminations.items()):
        if graph.is_stored(index):
            counts, names = graph.entry(index).counts, step.benchmarks or settings.all_tasks
            note = f"{step.name} looks for {counts['items']:,} items of {', '.join(map(public, names))}."
            if too_short := counts["items"] - counts["long_enough"]:
                note += f" {too_short:,} have fewer than {step.ngram} words, and cannot be found."
            if settings.data == "packaged" and TASKS.keys() & names:
                note += " They are the packaged items, which lack ARC's test split: eval.data=hub has it."
            notes.append(note)
    return list(dict.fromkeys(notes))


def on_annealing(experiment: Experiment, supplies: Mapping[str, Supply]) -> list[str]:
    config, base = experiment.config, dict(experiment.base_parts)
    if not config.anneal.enabled:
        return []
    origin = config.scale.start_from or f"one base model of {sum(base.values()):,} tokens"
    note = (
        f"Each run anneals {origin}, with {config.anneal.candidate_share:.0%} of its tokens from the variant and the "
        f"rest from {config.experiment.baseline}. Verdicts are about that model."
    )
    seen = max((tokens / (supplies[name].tokens or 1) for name, tokens in base.items() if name in supplies), default=0)
    if seen >= SECOND_COPIES_NOTED:
        note += f" It has read {min(seen, 1):.0%} of the default data, which favours candidates from elsewhere."
    return [note]


def on_held_out(graph: Graph, supplies: Mapping[str, Supply]) -> list[str]:
    notes = []
    if counts := [f"{s.held_out_documents:,} in {name}" for name, s in supplies.items() if s.held_out_documents]:
        notes.append(f"Documents that hold held-out text are kept out of training: {', '.join(counts)}.")
    if (corpus := graph.held_out()) and graph.is_stored(corpus) and (count := graph.entry(corpus).counts["left_out"]):
        notes.append(f"{count:,} held-out texts are left out, as copies or as too short to find in the data.")
    return notes


def on_repeats(experiment: Experiment, supplies: Mapping[str, Supply]) -> list[str]:
    notes = []
    for variant in experiment.variants if experiment.config.experiment.allow_repeats else ():
        for name, tokens in experiment.tokens_from(variant).items():
            if name in supplies and 0 < (supply := supplies[name].tokens) <= tokens:
                data = "its data" if name == variant else name
                notes.append(f"Variant {variant} repeats {data}: a run makes {tokens / supply:.2f} passes over it.")
    for variant in experiment.mixtures:
        if (share := _second_copies(experiment, variant, supplies)) >= SECOND_COPIES_NOTED:
            notes.append(
                f"Variant {variant} mixes variants of one source: up to {share:.0%} of a run's tokens are likely to be "
                "second copies. More input files make that fewer."
            )
    return notes


def _second_copies(experiment: Experiment, mixture: str, supplies: Mapping[str, Supply]) -> float:
    """The expected share, if the smaller of two ingredients lies wholly within the larger."""
    drawn = {name: tokens for name, tokens in experiment.tokens_from(mixture).items() if name in supplies}
    copies = sum(
        drawn[one] * drawn[other] / max(supplies[one].tokens, supplies[other].tokens, 1)
        for one, other in combinations(drawn, 2)
        if experiment.recipes[one].source == experiment.recipes[other].source
    )
    return min(1, copies / experiment.config.scale.tokens)


def on_items(graph: Graph) -> list[str]:
    settings, differences = graph.config.eval, []
    if (language := graph.config.language) and language != "eng_Latn":
        is_english = TASKS.keys() & settings.tasks or (not settings.tasks and settings.held_out == "packaged")
        return [f"The items are English, not {language}. Use eval=language or eval=held_out."] * bool(is_english)
    if not settings.tasks:
        return []
    if TASKS.keys() - settings.tasks:
        differences.append(f"only {', '.join(settings.tasks)}")
    elif added := [task for task in settings.tasks if task not in TASKS]:
        differences.append(f"the means include {', '.join(added)}")
    if settings.limit != PAPER_ITEMS:
        differences.append(f"up to {settings.limit:,} items a task, not {PAPER_ITEMS:,}")
    if settings.pool_subjects and "mmlu" in graph.items:
        differences.append("MMLU's subjects pooled")
    if settings.data == "packaged" and graph.items.keys() & {"arc_easy", "arc_challenge"}:
        differences.append("ARC's validation split, not its test split")
    if "hellaswag" in graph.items and not graph.item_entries["hellaswag"].counts["has_wikihow"]:
        differences.append("HellaSwag's ActivityNet rows only")
    return [f"These are not the paper's benchmark items: {'; '.join(differences)}."] if differences else []


def on_verdicts(results: Findings) -> list[str]:
    notes = [*results.notes]
    for name, row in results.verdicts.items():
        own, other = map(results.overlap.get, (name, row["against"]))
        if row["verdict"] == "keep" and own and other and own.token_share > MORE_OVERLAP_NOTED * other.token_share:
            notes.append(
                f"Variant {name} may win by favouring test text: {own.token_share:.3%} of its tokens are in documents "
                f"that overlap the items, against {other.token_share:.3%}. Add the step decontaminate to both."
            )
    if results.missing:
        notes.append(f"Runs that failed or are missing, and are left out: {', '.join(map(str, results.missing))}.")
    if later := [f"{name} (look {row['look']})" for name, row in results.verdicts.items() if row["look"] > 1]:
        notes.append(
            f"The seeds, metric or items changed after a look, so these intervals are wider: {', '.join(later)}."
        )
    return notes


def on_stored(graph: Graph, results: Findings) -> list[str]:
    experiment, scale = graph.experiment, graph.config.scale
    notes = on_training(graph, results.funnels)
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
