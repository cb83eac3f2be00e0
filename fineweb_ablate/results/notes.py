"""What a reader must know before trusting a result."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from typing import Any

from eval.benchmarks import TASKS
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.experiment.disjoint import are_disjoint
from fineweb_ablate.experiment.recipe import Decontaminate, reads_url
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.results.catalog import Catalog, RecipeEntries
from fineweb_ablate.results.findings import Findings
from fineweb_ablate.results.funnel import Funnel, Supply, read_funnels, read_supplies
from fineweb_ablate.results.rewrites import on_rejections, on_rewrites
from fineweb_ablate.results.rule_figures import notes_on_missing_values, notes_on_shares
from fineweb_ablate.store.reader import Store
from fineweb_ablate.text import BEFORE_QUOTATION, counted, public

PAPER_PARAMETERS = 1.7e9
PAPER_TOKENS = 28e9
PAPER_ITEMS = 1000
SCREEN = "This is a screen"
# A note is given from this share of repeated tokens on, and from this ratio of overlap with the items on.
SECOND_COPIES_NOTED = 0.01
MORE_OVERLAP_NOTED = 1.5


def on_source(experiment: Experiment, problems: Sequence[str], notes_on_files: Iterable[str] = ()) -> list[str]:
    """About the configuration and the input files. `problems` locates the unreadable records."""
    notes = [*experiment.notes, *dict.fromkeys(notes_on_files)]
    recipes, language = experiment.recipes.values(), experiment.config.language
    if any(recipe.source.format == "sample" for recipe in recipes):
        notes.append("This crawl is simulated: real prose in made-up pages, mixed with junk. It is not the web.")
    if language and any(step.name in ("language", "stop_words") for recipe in recipes for step in recipe.steps):
        notes.append(f"language={language} changes only the rules named fw2_. The others are set for English.")
    if problems:
        notes.append(f"Some records could not be read, and are counted as dropped.{BEFORE_QUOTATION}{problems[0]}")
    return notes


def on_data(experiment: Experiment, funnels: Mapping[str, Funnel]) -> list[str]:
    """About the source, and about what became of its documents."""
    problems = [problem for funnel in funnels.values() for problem in funnel.problems]
    notes = on_source(experiment, problems, [note for funnel in funnels.values() for note in funnel.notes_on_files])
    # Variants mostly share their input, so the largest count stands for all.
    past_limits = max(
        (funnel.dropped.get("too_large", 0) + funnel.dropped.get("too_deep", 0) for funnel in funnels.values()),
        default=0,
    )
    if past_limits:
        records = counted(past_limits, "record is", "records are")
        notes.append(f"{records} past the limits on size or nesting, and counted as dropped.")
    without_url = max((funnel.without_url for funnel in funnels.values()), default=0)
    if without_url and any(reads_url(step) for recipe in experiment.recipes.values() for step in recipe.steps):
        documents = counted(without_url, "document has no URL, and passes", "documents have no URL, and pass")
        notes.append(f"{documents} any URL filter.")
    if errors := [
        funnel.tokens_kept_error / funnel.tokens_kept for funnel in funnels.values() if funnel.tokens_kept_error
    ]:
        notes.append(
            "This input is large, so its counts of tokens, the shares of tokens removed and the forecasts are "
            f"estimated from samples. A count's standard error is up to {max(errors):.2%}. Documents are all counted."
        )
    rewrites = {name: funnel.rewrites for name, funnel in funnels.items()}
    notes += on_rewrites(rewrites) + on_rejections(rewrites)
    notes += notes_on_missing_values({name: funnel.missing_values for name, funnel in funnels.items()})
    notes += notes_on_shares({name: funnel.shares for name, funnel in funnels.items()})
    return notes + [
        f"Variant {name} keeps no documents." for name, funnel in funnels.items() if not funnel.documents_kept
    ]


def on_training(
    experiment: Experiment, recipes: Mapping[str, RecipeEntries], held_out_corpus: str | None, store: Store
) -> list[str]:
    """About the data, and about what runs read of it."""
    supplies = read_supplies(recipes, store)
    return [
        *on_data(experiment, read_funnels(recipes, store)),
        *_on_held_out(held_out_corpus, supplies, store),
        *on_repeats(experiment, supplies),
        *_on_annealing(experiment, supplies),
        *on_decontamination(experiment, recipes, store),
    ]


def on_decontamination(experiment: Experiment, recipes: Mapping[str, RecipeEntries], store: Store) -> list[str]:
    """What each step that decontaminates looks for, and what it cannot find."""
    settings, notes = experiment.config.eval, []
    for name in recipes.keys() & experiment.recipes.keys():
        for step in experiment.recipes[name].steps:
            index = recipes[name].decontaminations.get(step.name)
            if not (isinstance(step, Decontaminate) and index and store.has_counts(index)):
                continue
            counts, benchmarks = store.counts(index), step.benchmarks or settings.all_tasks
            note = f"{step.name} looks for {counted(counts['items'], 'item')} of {', '.join(map(public, benchmarks))}."
            if too_short := counts["items"] - counts["long_enough"]:
                note += f" {too_short:,} are too short to look for."
            if settings.data == "packaged" and TASKS.keys() & benchmarks:
                note += " They are the packaged items, which lack ARC's test split: eval.data=hub has it."
            notes.append(note)
    return sorted(set(notes))


def on_repeats(experiment: Experiment, supplies: Mapping[str, Supply]) -> list[str]:
    """About runs that see a document more than once."""
    notes = []
    for variant in experiment.variants if experiment.config.experiment.allow_repeats else ():
        for recipe, tokens in experiment.tokens_from(variant).items():
            supply = supplies[recipe].tokens if recipe in supplies else 0
            if 0 < supply <= tokens:
                data = "its data" if recipe == variant else recipe
                notes.append(f"Variant {variant} repeats {data}: a run makes {tokens / supply:.2f} passes over it.")
    for variant in experiment.mixtures:
        share = _share_of_second_copies(experiment, variant, supplies)
        if share >= SECOND_COPIES_NOTED:
            notes.append(
                f"Variant {variant} mixes variants of one source: up to {share:.0%} of a run's tokens are likely to be "
                "second copies. More input files make that fewer."
            )
    return notes


def on_items(config: Config, items: Mapping[str, str], store: Store) -> list[str]:
    """How the scored items differ from the paper's, or from the data's language. `items` has each task's entry."""
    settings = config.eval
    if config.language and config.language != "eng_Latn":
        if TASKS.keys() & settings.tasks or (not settings.tasks and settings.held_out_sources == ["packaged"]):
            return [f"The items are English, not {config.language}. Use eval=language or eval=held_out."]
        return []
    if not settings.tasks:
        return []
    differences = []
    if TASKS.keys() - settings.tasks:
        differences.append(f"only {', '.join(settings.tasks)}")
    elif added := [task for task in settings.tasks if task not in TASKS]:
        differences.append(f"the means include {', '.join(added)}")
    if settings.limit != PAPER_ITEMS:
        differences.append(f"up to {counted(settings.limit, 'item')} a task, not {PAPER_ITEMS:,}")
    if settings.pool_subjects and "mmlu" in items:
        differences.append("MMLU's subjects pooled")
    if settings.data == "packaged" and items.keys() & {"arc_easy", "arc_challenge"}:
        differences.append("ARC's validation split, not its test split")
    if store.has_counts(items.get("hellaswag")) and not store.counts(items["hellaswag"])["has_wikihow"]:
        differences.append("HellaSwag's ActivityNet rows only")
    return [f"These are not the paper's benchmark items: {'; '.join(differences)}."] if differences else []


def on_verdicts(findings: Findings) -> list[str]:
    """What may have swayed the verdicts."""
    notes = []
    for name, verdict in findings.verdicts.items():
        overlap, reference_overlap = findings.overlap.get(name), findings.overlap.get(verdict["against"])
        if verdict["verdict"] != "keep" or not (overlap and reference_overlap):
            continue
        if overlap.token_share > MORE_OVERLAP_NOTED * reference_overlap.token_share:
            notes.append(
                f"Variant {name} may win by favouring test text: {overlap.token_share:.3%} of its tokens are in "
                f"documents that overlap the items, against {reference_overlap.token_share:.3%}. "
                "Add the step decontaminate to both."
            )
    if findings.items_too_short is None:
        notes.append("The search for overlap with the benchmarks did not look for items of under 13 words.")
    elif findings.items_too_short:
        shares = ", ".join(f"{share:.1%} of {task}" for task, share in findings.items_too_short.items())
        notes.append(f"The search for overlap with the benchmarks cannot find items that are too short: {shares}.")
    if findings.missing:
        notes.append(f"Runs that failed or are missing, and are left out: {', '.join(map(str, findings.missing))}.")
    if not findings.factorial:
        notes += _on_unpaired(findings.verdicts)
    later_looks = [f"{name} (look {row['look']})" for name, row in findings.verdicts.items() if row["look"] > 1]
    if later_looks:
        notes.append(
            f"The seeds, metric or items changed after a look, so these intervals are wider: {', '.join(later_looks)}."
        )
    return notes


def on_limits_of_scale(catalog: Catalog, judged_variants: Iterable[str]) -> list[str]:
    """What a small model, or a sample of a crawl, cannot show."""
    notes, training = [], catalog.training
    tokens = catalog.tokens_at(training.steps)
    if training.parameters < PAPER_PARAMETERS or (tokens is not None and tokens < PAPER_TOKENS):
        length = "" if tokens is None else f" on {tokens:,} tokens"
        notes.append(
            f"{SCREEN}: {training.parameters:,} parameters{length}. Confirm at a larger scale what you mean to keep."
        )

    def recipes_of(variant: str) -> list[RecipeEntries]:
        return [catalog.recipes[name] for name in catalog.recipes_of([variant]) if name in catalog.recipes]

    def deduplications(variant: str) -> set[str]:
        return {recipe.deduplication_key for recipe in recipes_of(variant) if recipe.deduplication_key}

    for variant in judged_variants:
        share = min((recipe.share_sampled or 0 for recipe in recipes_of(variant)), default=1)
        if share != 1 and deduplications(variant) != deduplications(catalog.references[variant]):
            seen = f"{100 * share:.2g}% of the source's files" if share else "only these input files"
            notes.append(
                f"Deduplication in {variant} saw {seen}. "
                "A sample of a crawl hides most duplicates, and so their effect."
            )
    return notes


def _on_unpaired(verdicts: Mapping[str, Mapping[str, Any]]) -> list[str]:
    unpaired = {
        name: row
        for name, row in verdicts.items()
        if not row["paired"] and row["low"] is not None and row["verdict"] != "no_change"
    }
    if not unpaired:
        return []
    designs = [f"{name} ({row['seeds']} against {row['reference_seeds']})" for name, row in unpaired.items()]
    note = (
        "These runs are not paired seed by seed, so their intervals assume equal noise in all variants: "
        f"{', '.join(designs)}."
    )
    if any(1 in (row["seeds"], row["reference_seeds"]) for row in unpaired.values()):
        note += " A single run borrows its noise from the other variants. If it is noisier, its interval is too narrow."
    return [note]


def _on_annealing(experiment: Experiment, supplies: Mapping[str, Supply]) -> list[str]:
    config, base_tokens = experiment.config, dict(experiment.base_parts)
    if not config.anneal.enabled:
        return []
    base_model = f"one base model of {sum(base_tokens.values()):,} tokens of {experiment.base_variant}"
    origin = config.scale.start_from or base_model
    share = config.anneal.candidate_share
    data = f"with {share:.0%} of its tokens from the variant and the rest from {config.experiment.baseline}"
    note = (
        f"Each run anneals {origin}, {data if share < 1 else 'on its own data alone'}. Verdicts are about that model."
    )
    shares_read = [tokens / (supplies[name].tokens or 1) for name, tokens in base_tokens.items() if name in supplies]
    share_read = min(max(shares_read, default=0), 1)
    if share_read >= SECOND_COPIES_NOTED:
        note += (
            f" It has already read {share_read:.0%} of {experiment.base_variant}, which favours a variant whose "
            "documents are new to it."
        )
    return [note]


def _on_held_out(corpus: str | None, supplies: Mapping[str, Supply], store: Store) -> list[str]:
    notes = []
    kept_out = [
        f"{supply.held_out_documents:,} in {name}" for name, supply in supplies.items() if supply.held_out_documents
    ]
    if kept_out:
        notes.append(f"Documents that hold held-out text are kept out of training: {', '.join(kept_out)}.")
    left_out = store.counts(corpus)["left_out"] if corpus and store.has_counts(corpus) else 0
    if left_out:
        notes.append(f"{left_out:,} held-out texts are left out, as copies or as too short to find in the data.")
    return notes


def _share_of_second_copies(experiment: Experiment, mixture: str, supplies: Mapping[str, Supply]) -> float:
    """The expected share, if the smaller of two ingredients lies wholly within the larger."""
    drawn = Counter[str]()
    for name, tokens in experiment.parts(mixture):
        if name in supplies:
            drawn[name] += tokens
    copies = sum(
        drawn[first] * drawn[second] / max(supplies[first].tokens, supplies[second].tokens, 1)
        for first, second in combinations(drawn, 2)
        if experiment.recipes[first].source == experiment.recipes[second].source
        and not are_disjoint(experiment.recipes[first], experiment.recipes[second])
    )
    return min(1, copies / experiment.config.scale.tokens)
