"""The inspect command: what rules remove, before any training."""

import base64
import hashlib
from collections.abc import Iterator, Mapping
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from fineweb_ablate.commands.inspect import display
from fineweb_ablate.commands.inspect.examples import Examples
from fineweb_ablate.commands.inspect.tally import Tally
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.calls import bind
from fineweb_ablate.experiment.recipe import Dedup, DomainFilter, Recipe
from fineweb_ablate.graph.shard import Shard
from fineweb_ablate.graph.variant import VariantGraph
from fineweb_ablate.results import notes
from fineweb_ablate.stages.changes import CHANGES
from fineweb_ablate.stages.signals import SIGNALS
from fineweb_ablate.store.reader import Store
from fineweb_ablate.store.tasks import Task
from fineweb_ablate.store.user_files import write_texts
from fineweb_ablate.text import printable
from fineweb_ablate.workflow.order import Workflow

MOST_DOCUMENTS = 2_000_000
MOST_MATCHES = 20


def inspect(workflow: Workflow) -> Outcome:
    experiment, config = workflow.graph.experiment, workflow.graph.config
    names = experiment.chosen_recipes
    if config.rule:
        tried = (f"{name} + {config.rule}" for name in names)
        if not (
            names := [own for own in (*names, *tried) if own in experiment.recipes and experiment.recipes[own].focus]
        ):
            raise UserError(f"No variant has the rule {config.rule}. To try it on one, name that with variant=NAME.")
    workflow.make_data([task for name in names for task in workflow.graph.variant(name).check_tasks], names)
    if config.document:
        return _trace(workflow, names, config.document)

    variants, shown, remarks = {}, list[RenderableType](), notes.on_source(experiment, [])
    for name in names:
        variant = workflow.graph.variant(name)
        sizes = accumulate((workflow.graph.entry(own.extract).counts["documents"] for own in variant.shards), initial=0)
        shards = [shard for shard, before in zip(variant.shards, sizes, strict=False) if before < MOST_DOCUMENTS]
        own = list(_caveats(experiment.recipes[name], name, len(shards), len(variant.shards)))
        found = _inspect(workflow, variant, shards)
        page = _write_page(workflow, name, found, remarks + own)
        variants[name], remarks = found | {"page": str(page)}, list(dict.fromkeys(remarks + own))
        shown += [*display.overview(name, found, experiment.recipes[name].focus), f"Page: {page}"]
    return Outcome({"variants": variants}, shown, remarks)


def _caveats(recipe: Recipe, name: str, files_read: int, files: int) -> Iterator[str]:
    if files_read < files:
        yield f"For {name}, only {files_read:,} of {files:,} input files are read."
    if recipe.pools:
        yield "A rule after a pool sees only what the pool keeps, and its shares are of that."
    if joint := [step.name for step in recipe.steps[1:] if isinstance(step, Dedup | DomainFilter)]:
        yield (
            f"{', '.join(joint)} saw only what the earlier rules keep. Alone it could remove more, "
            "also of what they now remove beyond the others."
        )


def _trace(workflow: Workflow, names: list[str], wanted: str) -> Outcome:
    from fineweb_ablate.commands.inspect.trace import trace

    store = Store(workflow.graph.config.store)
    found = {name: list(islice(trace(store, workflow.graph.variant(name), wanted), MOST_MATCHES)) for name in names}
    if not any(found.values()):
        raise UserError(
            f"No document has the id or URL {wanted!r}. It is not in the input, or extraction got no text from it."
        )
    shown = [part for name, documents in found.items() for own in documents for part in display.journey(name, own)]
    return Outcome({"variants": {name: {"matches": own} for name, own in found.items()}}, shown, [])


def _inspect(workflow: Workflow, variant: VariantGraph, shards: list[Shard]) -> dict[str, Any]:
    rules, tallies = {}, []
    for position in range(len(shards[0].segments)):
        segments = [shard.segments[position] for shard in shards]
        # As if each shard had ended here.
        ends = [Shard(s.name, s.extract, own.documents, own.texts) for s, own in zip(shards, segments, strict=True)]
        suffix = "" if segments[0] is shards[0].segments[-1] else f" before pool {position + 1}"
        tokens = {}
        for end, own in zip(ends, segments, strict=True):
            versions = {check.texts.key: (check.texts, f"tokens before {check.name}") for check in own.checks[::-1]}
            for key, (texts, label) in (versions | {own.texts.key: (own.texts, f"tokens{suffix}")}).items():
                tokens[key] = variant.tokens_of(end, texts, variant.tokenizer, label)
        hosts = variant.apply(SIGNALS, bind("domain", None, {}), ends)
        changes = {
            index: [
                Task(CHANGES, variant.label(f"changes {check.name}", end), {"before": own.texts, "after": own.table})
                for end, own in zip(ends, (segment.checks[index] for segment in segments), strict=True)
            ]
            for index, check in enumerate(segments[0].checks)
            if check.is_edit
        }
        documents = [task for own in segments for task in (own.documents, *(check.texts for check in own.checks))]
        workflow.ensure([*documents, *tokens.values(), *hosts, *(task for own in changes.values() for task in own)])

        examples = Examples(tally := Tally(Store(workflow.graph.config.store), segments, tokens, hosts))
        for index, check in enumerate(tally.checks):
            rules[check.name] = rule = tally.rule(index)
            if check.is_edit:
                rule["edit"] = examples.changes(index, changes[index])
            else:
                rule["histogram"], bins = tally.histogram(index)
                rule["examples"] = examples.beside_thresholds(index, bins)
        tallies.append(tally)
    kept = int((tallies[-1].rules_failed == 0).sum())
    return {"documents": len(tallies[0].tokens), "documents_kept": kept, "rules": rules, "domains": _overall(tallies)}


def _overall(tallies: list[Tally]) -> list[dict[str, Any]]:
    """The domains that lose most to the whole recipe."""
    is_removed = tallies[-1].rules_failed > 0
    for tally in reversed(tallies[:-1]):
        later, is_removed = is_removed, tally.rules_failed > 0
        is_removed[~is_removed] = later
    return tallies[0].domains_losing(is_removed)


def _write_page(workflow: Workflow, name: str, found: Mapping[str, Any], remarks: list[str]) -> Path:
    from fineweb_ablate.report.pages import TEMPLATES, file_stem

    experiment, script = workflow.graph.experiment, (Path(__file__).parent / "page.js").read_text("utf-8")
    html = TEMPLATES.get_template("commands/inspect/page.html.j2").render(
        name=name,
        found=found,
        notes=remarks,
        first=next(iter(experiment.recipes[name].focus), None),
        display=display,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    stem = file_stem(
        "inspect", experiment.name if experiment.config.experiment.name else None, name, experiment.sweep_id
    )
    store, page = workflow.graph.config.store, f"{stem}.html"
    return write_texts(store.parent / "reports", {page: printable(html)}, store, marker=f".{stem}.json")[page]
