"""A paragraph for a paper's methods section: the training, the score, the design, the interval and its error rate.

Every sentence follows from the findings, so that none needs checking against the configuration. What they do not hold,
such as another trainer's model, is left out.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from eval.benchmarks import task_weights
from fineweb_ablate.results.catalog import Catalog, OutsideRuns
from fineweb_ablate.results.comparisons import Comparisons
from fineweb_ablate.results.findings import Findings
from fineweb_ablate.results.scores import corpus_shares_of
from fineweb_ablate.store.records import SEARCH_SUFFIX
from fineweb_ablate.text import counted, printable
from fineweb_ablate.verdicts.interval import ERROR_RATE, error_rate
from fineweb_ablate.verdicts.metrics import METRICS

OPTIMIZERS = {"adamw": "AdamW", "muon": "Muon (AdamW for the embedding and norms)"}
SCHEDULES = {"cosine": "a cosine schedule", "wsd": "a warmup-stable-decay schedule"}
# With more, a sentence counts the variants and does not name them.
MOST_NAMED = 4


def methods(findings: Findings) -> str:
    comparisons = Comparisons(findings)
    sentences = [
        *_training(findings),
        *_score(findings),
        *_factorial_design(findings, comparisons),
        *_design(findings, comparisons),
        *_intervals(findings, comparisons),
        *_decision(findings, comparisons),
    ]
    return printable(" ".join(sentences))


def _training(findings: Findings) -> Iterator[str]:
    catalog = findings.catalog
    if not catalog:
        yield f"We analysed the scores of {counted(len(findings.runs), 'training run')}."
        return
    if catalog.outside:
        yield from _outside_training(findings, catalog, catalog.outside)
        return
    training, scale = catalog.training, catalog.keyed_settings["scale"]
    # Variants with the same tokens share their runs.
    models = counted(len({result.key for result in findings.runs}), "Llama-architecture model")
    yield (
        f"We trained {models} of {training.parameters:,} parameters on {training.tokens:,} tokens each "
        f"({training.steps:,} steps of {training.tokens_per_step:,} tokens)."
    )
    yield from _architecture(scale["model"])
    anneal, train = catalog.keyed_settings.get("anneal") or {}, scale["train"]
    if "learning_rate" in train:
        optimizer, schedule = train.get("optimizer", "adamw"), train.get("schedule", "cosine")
        course = "a linear decay" if anneal.get("enabled") else SCHEDULES.get(schedule, f"the schedule {schedule}")
        yield (
            f"We used {OPTIMIZERS.get(optimizer, optimizer)} with a peak learning rate of {train['learning_rate']:g} "
            f"and {course}."
        )
    if findings.tokenizer:
        yield f"The tokenizer was {findings.tokenizer}."
    yield from _starting_point(catalog, anneal)
    others = _listed(catalog.judging.allow_differences)
    yield f"Runs differed only in their data and seed{f', and possibly in {others}' if others else ''}."


def _outside_training(findings: Findings, catalog: Catalog, outside: OutsideRuns) -> Iterator[str]:
    """Only what the checkpoints themselves show."""
    runs = counted(len({result.key for result in findings.runs}), "training run")
    if any(len({kind[key] for kind in outside.conditions.values()}) > 1 for key in ("model", "tokenizer")):
        yield f"We scored the checkpoints of {runs}, which differed in their model or tokenizer."
        return
    tokens = catalog.tokens_at(catalog.training.steps)
    yield (
        f"We scored the checkpoints of {runs} of a model of the type {outside.model_type} with "
        f"{catalog.training.parameters:,} parameters{f', on {tokens:,} tokens each' if tokens else ''}."
    )


def _architecture(model: Mapping[str, Any]) -> Iterator[str]:
    """How the model differs from that of the FineWeb ablations, apart from its size."""
    if model.get("kv_heads"):
        heads = f"{model['heads']} query heads and {counted(model['kv_heads'], 'key-value head')}"
        yield f"The models used grouped-query attention, with {heads}."
    if not model.get("tied_embeddings", True):
        yield "The input and output embeddings were not tied."


def _starting_point(catalog: Catalog, anneal: Mapping[str, Any]) -> Iterator[str]:
    checkpoint, baseline = catalog.keyed_settings["scale"].get("start_from"), catalog.judging.baseline
    if anneal.get("enabled"):
        origin = f"the checkpoint {checkpoint}"
        if base := anneal.get("base"):
            tokens = base["steps"] * catalog.training.tokens_per_step
            data = anneal.get("base_variant") or baseline
            origin = f"one base model, trained on {tokens:,} tokens of {data} without decay"
        share = anneal["candidate_share"]
        data = f"{_per_cent(share)} of its tokens from the variant and the rest from {baseline}"
        yield f"Each run annealed {origin}, with {data if share < 1 else 'all its tokens from the variant'}."
    elif checkpoint:
        yield f"Each run continued from the checkpoint {checkpoint}."
    else:
        yield "A seed set the initial weights and the sample of the data."
        return
    yield "A seed set only the sample of the data, so the results are conditional on that starting model."


def _score(findings: Findings) -> Iterator[str]:
    metric, catalog = METRICS[findings.metric], findings.catalog
    averaged = findings.checkpoints_averaged
    when = f", averaged over its last {averaged} checkpoints" if averaged > 1 else " at its last checkpoint"
    better = f"{'higher' if metric.sign > 0 else 'lower'} is better"
    if not catalog:
        title = findings.settings.get("score_column") or metric.title
        if findings.averaged_tasks:
            title = f"mean {title} over {_listed(findings.averaged_tasks)}"
        yield f"We compared runs by each one's {title}{when if findings.axis else ''} ({better})."
        return
    yield f"A run's score was its {metric.title}{when} ({better})."
    scoring = catalog.keyed_settings.get("eval") or {}
    if metric.scored_on == "held_out":
        corpora = _listed(f"{name} ({share:.3g})" for name, share in corpus_shares_of(catalog).items())
        if corpora:
            text = f"held-out corpora, as a weighted mean over {corpora}"
        elif scoring.get("held_out", "packaged") == "packaged":
            text = "held-out passages of Wikipedia, novels and medical abstracts"
        else:
            text = "a held-out corpus"
        yield f"It was measured on {text}."
        if not catalog.outside:
            yield "Documents that hold those passages were kept out of training."
        return
    tasks = catalog.counted_tasks
    measure = "length-normalised accuracy" if findings.metric == "aggregate" else "the right answer's bits per byte"
    if metric.task_shares:
        shares = metric.task_shares(tasks, catalog.judging.weights)
        over = f"a weighted mean of {measure} over {_listed(f'{task} ({share:.3g})' for task, share in shares.items())}"
    else:
        over = f"the mean of {measure} over {_listed(tasks)}"
        if len(set(task_weights(tasks).values())) > 1:
            over += ", where the tasks of one benchmark count as one"
    limit = f", on at most {counted(scoring['limit'], 'item')} per task" if scoring.get("limit") else ""
    if limit and "mmlu" in tasks and not scoring.get("pool_subjects"):
        limit += " or MMLU subject"
    yield f"That is {over}{limit}."


def _factorial_design(findings: Findings, comparisons: Comparisons) -> Iterator[str]:
    factorial = findings.factorial
    if not factorial:
        return
    runs = sum(result.run.variant in factorial.runs for result in findings.runs)
    yield (
        f"We tested {counted(len(factorial.measured), 'candidate step')} in a factorial design of {runs} runs, laid "
        "out by a search for D-optimality, in which each run had a subset of the candidates and a seed of its own."
    )
    yield (
        "A candidate's gain is its coefficient in a least-squares fit of additive effects, that is, its mean effect "
        "over the states of the other candidates."
    )
    with_interval = [name for name in factorial.measured if findings.verdicts[name]["low"] is not None]
    if with_interval:
        yield (
            "Its interval uses the larger of the classical and the heteroscedasticity-consistent (HC2) standard error, "
            f"and {_independent_value(len(with_interval))}."
        )
        yield _error_rate(with_interval, len(with_interval), comparisons)
    if factorial.chosen in comparisons.references:
        yield (
            f"We then tested the recipe that these effects favoured, {factorial.chosen}, on fresh seeds, as a "
            "separate comparison."
        )


def _design(findings: Findings, comparisons: Comparisons) -> Iterator[str]:
    references = comparisons.references
    if not references:
        return
    if findings.name.endswith(SEARCH_SUFFIX):
        yield "The variant was chosen by a search on other runs, which these figures leave out."
    named_references = list(dict.fromkeys(references.values()))
    against = named_references[0] if len(named_references) == 1 else "their stated references"
    yield f"We compared {_some(references)} with {against}."

    paired = [name for name in comparisons.changed if _is_paired(name, comparisons)]
    unpaired = [name for name in comparisons.changed if _is_unpaired(name, comparisons)]
    if paired:
        seeds = [len(comparisons.shared_seeds(name)) for name in paired]
        scope = f"For {_some(paired)}, runs" if unpaired else "Runs"
        yield f"{scope} were paired by seed ({_span(seeds, 'seed')}), and the gain is the mean difference."
    if unpaired:
        own = _span([len(comparisons.seeds_of(name)) for name in unpaired], "run")
        theirs = _span([len(comparisons.seeds_of(references[name])) for name in unpaired], "run")
        scope = f"For {_some(unpaired)}, runs" if paired else "Runs"
        yield (
            f"{scope} were not paired ({own} against the reference's {theirs}), and the gain is the difference of the "
            "means, weighted by generalised least squares where seeds partly coincide."
        )
    if comparisons.adds_seeds:
        yield (
            "Seeds were added in rounds: the number was at most doubled for each comparison that was still "
            "inconclusive, until it was decided or the budget was spent. Stopping so can inflate the estimated gains."
        )
    if comparisons.unchanged:
        yield f"The runs of {_some(comparisons.unchanged)} equalled the reference's, and count in no interval."


def _intervals(findings: Findings, comparisons: Comparisons) -> Iterator[str]:
    references = comparisons.references
    changed = comparisons.changed
    shown = [name for name in changed if findings.verdicts.get(name, {}).get("low") is not None]
    if not shown:
        if changed:
            yield "These runs do not measure the noise between seeds, so the gains have no interval."
        return
    paired = [name for name in changed if _is_paired(name, comparisons)]
    designs = {(references[name], frozenset(comparisons.shared_seeds(name))) for name in changed}
    value = _independent_value(len(changed))
    if len(changed) > 1 and len(designs) == 1 and paired:
        value = f"Dunnett's critical value for {len(changed)} comparisons"
        if paired != changed:
            value += " (for unpaired runs, that for independent ones)"
    yield (
        f"Each interval uses {value}, and the larger of the comparison's own variance and that pooled over the "
        "experiment. It is widened wherever a one-sided t bound that allows for unequal noise is wider."
    )
    yield _error_rate(shown, len(changed), comparisons)
    unpaired = [name for name in shown if name not in paired]
    if len(changed) > 1 or unpaired:
        yield "That rate assumes that the variants are about equally noisy."
    if any(1 in (len(comparisons.seeds_of(name)), len(comparisons.seeds_of(references[name]))) for name in unpaired):
        yield "A single run takes its variance from the variants with several, so this could not be checked for it."


def _error_rate(names: Collection[str], family: int, comparisons: Comparisons) -> str:
    """The sentence on these intervals, which are among `family` that hold together."""
    kind = "family-wise error rate" if family > 1 else "error rate"
    rates = sorted({error_rate(comparisons.look(name)) for name in names})
    here = _per_cent(rates[0]) if len(rates) == 1 else f"{_per_cent(rates[0])} to {_per_cent(rates[-1])}"
    halved = f"halved at each later one ({here} at the reported look)"
    if comparisons.adds_seeds:
        return (
            f"Under normal noise, the two-sided {kind} was {_per_cent(ERROR_RATE / 2)} at the first look and was "
            f"{halved}, so that it is under {_per_cent(ERROR_RATE)} over all looks."
        )
    if rates != [ERROR_RATE]:
        return (
            f"We looked at the results more than once. Under normal noise, the two-sided {kind} was "
            f"{_per_cent(ERROR_RATE)} at the first look and was {halved}, "
            f"so that it is under {_per_cent(2 * ERROR_RATE)} over all looks."
        )
    confidence = f"{_per_cent(1 - ERROR_RATE)} confidence"
    what = f"these are simultaneous {confidence} intervals" if family > 1 else f"this is a {confidence} interval"
    return f"Under normal noise {what}: the two-sided {kind} is at most {here}."


def _decision(findings: Findings, comparisons: Comparisons) -> Iterator[str]:
    if findings.missing:
        partners = ", as were their partners" if comparisons.pairs_only and not findings.factorial else ""
        yield f"Runs that failed or are missing ({len(findings.missing)}) were left out{partners}."
    if all(verdict["low"] is None or verdict["verdict"] == "no_change" for verdict in findings.verdicts.values()):
        return
    judging = vars(findings.catalog.judging) if findings.catalog else findings.settings.get("experiment", {})
    min_gain, most_removed = judging.get("min_gain", 0), judging.get("max_tokens_removed")
    limit = "" if most_removed is None else f" and it removed at most {_per_cent(most_removed)} of the tokens"
    yield (
        f"A positive gain is better. We dropped a variant if its whole interval lay below {min_gain or 'zero'}, and "
        f"otherwise kept it if the interval lay above zero{limit}."
    )
    yield "The intervals cover the variation between seeds, and not the choice of test items or of the input corpus."


def _is_paired(name: str, comparisons: Comparisons) -> bool:
    own, theirs = comparisons.seeds_of(name), comparisons.seeds_of(comparisons.references[name])
    return bool(own & theirs) if comparisons.pairs_only else own == theirs and len(own) > 1


def _is_unpaired(name: str, comparisons: Comparisons) -> bool:
    has_both = comparisons.seeds_of(name) and comparisons.seeds_of(comparisons.references[name])
    return bool(has_both) and not comparisons.pairs_only and not _is_paired(name, comparisons)


def _independent_value(comparisons: int) -> str:
    if comparisons == 1:
        return "Student's t"
    return f"the critical value of the largest of {comparisons} independent t statistics"


def _some(names: Collection[str]) -> str:
    return _listed(names) if len(names) <= MOST_NAMED else f"{len(names)} variants"


def _listed(names: Iterable[str]) -> str:
    *others, last = list(names) or [""]
    return f"{', '.join(others)} and {last}" if others else last


def _span(counts: Collection[int], noun: str) -> str:
    return counted(min(counts), noun) if len(set(counts)) == 1 else f"{min(counts)} to {max(counts)} {noun}s"


def _per_cent(share: float) -> str:
    return f"{100 * share:.3g}%"
