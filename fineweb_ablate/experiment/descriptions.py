"""A recipe's source and steps in a few words, such as "words ≥ 50 and ≤ 100000", for a report's readers.

These are shared, on a page and with wandb. So a path is cut to its last part, and a server's address is left out.
"""

import inspect
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, assert_never

from data_pipeline.masks import Bounds
from data_pipeline.operations import OPERATIONS
from fineweb_ablate.experiment.calls import Call
from fineweb_ablate.experiment.labels import LabelFilter
from fineweb_ablate.experiment.plugins import PLUGIN_COLUMN
from fineweb_ablate.experiment.recipe import (
    Decontaminate,
    Dedup,
    DomainFilter,
    Edit,
    Filter,
    RandomLike,
    Recipe,
    Rehydrate,
    Step,
    Upsample,
)
from fineweb_ablate.experiment.rewrite import Rewrite
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.text import counted

LONGEST_VALUE = 60
# These say what a step is, and so are shown even at their defaults.
TELLING_ARGUMENTS = ("language", "model")


def describe_source(recipe: Recipe) -> str:
    name = _source(recipe.source)
    return f"{name}, extracted by {recipe.extractor}" if recipe.source.has_html else name


def _source(source: SourceConfig) -> str:
    if source.format == "sample":
        return "the sample crawl"
    if source.format == "commoncrawl":
        snapshots = source.snapshots
        listed = ", ".join(snapshots) if len(snapshots) <= 3 else f"{len(snapshots)} snapshots"
        name = f"Common Crawl's {source.kind.upper()} files of {listed}"
    elif source.format == "hub":
        name = f"{source.path} ({source.name})" if source.name else str(source.path)
    else:
        name = f"{_last_part(str(source.path))} ({source.format})"
    return f"a sample of {name}" if source.files else name


def describe_step(step: Step) -> str:
    """What a filter keeps, or what another step does."""
    match step:
        case Filter():
            return f"{_signal(step)} {_bounds(step.bounds)}"
        case Edit():
            return f"edited by {_call(step.call)}"
        case Rewrite():
            return step.describe()
        case Dedup():
            kept = "only the duplicates" if step.keeps_removed else "no duplicates"
            return f"{kept} {'within a snapshot' if step.per_snapshot else 'anywhere'}, by {_call(step.call)}"
        case DomainFilter():
            return f"domains whose share of pages with {describe_step(step.passing)} is {_bounds(step.bounds)}"
        case LabelFilter():
            return f"{step.label} {'not in' if step.keeps_others else 'in'} {_value(step.values)}"
        case Decontaminate():
            benchmarks = ", ".join(step.benchmarks) or "the scored items"
            return f"{step.ngram}-grams shared with {benchmarks} {_bounds(step.bounds)}"
        case Rehydrate():
            return ", ".join(f"{_copies(copies)} from a cluster of {size} on" for size, copies in step.copies)
        case Upsample():
            bands = ", ".join(f"{_copies(copies)} {_bounds(bounds)}" for bounds, copies in step.bands)
            return f"by {_signal(step.by)}: {bands}"
        case RandomLike():
            return f"a random sample (seed {step.seed}) with as many tokens as {describe_step(step.like)}"
        case _:
            assert_never(step)


def _copies(number: int) -> str:
    return counted(number, "copy", "copies")


def _signal(step: Filter) -> str:
    if step.input_column:
        return f"{step.reduction} of {step.input_column}" if step.reduction else str(step.input_column)
    if not step.call:
        return step.column
    if step.column in (PLUGIN_COLUMN, step.call.name):
        return _call(step.call)
    return f"{step.column} of {_call(step.call)}" if _shown_arguments(step.call) else step.column


def _bounds(bounds: Bounds) -> str:
    thresholds = {"≥": bounds.min, ">": bounds.above, "≤": bounds.max, "<": bounds.below}
    limits = [f"in the {side} {100 * share:.10g}% of the tokens" for side, share in bounds.shares.items()]
    limits += [f"{sign} {value:.10g}" for sign, value in thresholds.items() if value is not None]
    text = " and ".join(limits)
    if bounds.missing == "keep":
        text += ", or missing"
    if bounds.or_zero:
        text += ", or 0"
    if bounds.drop_share < 1:
        text += f", dropping {100 * bounds.drop_share:g}% of the others"
    return text


def _call(call: Call) -> str:
    name, arguments = _last_part(call.name), _shown_arguments(call)
    arguments |= {parameter: f"the column {column}" for parameter, column in call.columns.items()}
    return f"{name}({_arguments(arguments)})" if arguments else name


def _shown_arguments(call: Call) -> dict[str, Any]:
    """Without a built-in function's defaults."""
    parameters = inspect.signature(OPERATIONS[call.name].function).parameters if call.name in OPERATIONS else {}
    defaults = {key: _value(parameter.default) for key, parameter in parameters.items()}
    return {
        key: value
        for key, value in call.arguments.items()
        if _value(value) != defaults.get(key) or (key in TELLING_ARGUMENTS and value is not None)
    }


def _arguments(arguments: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={_value(value)}" for key, value in arguments.items())


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"({_arguments(value)})"
    if isinstance(value, Path):
        return value.name
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    text = f"[{', '.join(map(_value, value))}]" if isinstance(value, list | tuple) else str(value)
    if "://" in text:
        return "..."
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}..."


def _last_part(path: str) -> str:
    """Without a URL's user, password or query."""
    if "://" in path:
        path = path.partition("?")[0].rpartition("@")[2]
    return PurePosixPath(path).name or path
