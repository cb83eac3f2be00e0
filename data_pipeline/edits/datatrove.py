"""Any of datatrove's filters as a step. It is an edit, because some of them rewrite the text."""

import json
from functools import cache
from typing import Any, NamedTuple

from data_pipeline import DataError


class Filtered(NamedTuple):
    """The text as the filter leaves it, or empty if the filter drops the document."""

    text: str


def datatrove_filter(text: str, id: str, url: str | None, dump: str, name: str, arguments: dict[str, Any]) -> Filtered:
    """Pass a document through the class `name` of `datatrove.pipeline.filters`, built with `arguments`."""
    from datatrove.data import Document
    from datatrove.pipeline.filters.base_filter import get_filter_result

    # It is built even for an empty text, which is how a rule is checked before any work.
    step = _build(name, json.dumps(arguments, default=str))
    if not text:
        return Filtered("")
    document = Document(text, id, metadata={"url": url, "dump": dump})
    is_kept, _ = get_filter_result(step.filter_batch([document])[0])
    return Filtered(document.text if is_kept else "")


@cache
def _build(name: str, arguments: str) -> Any:
    """The filter, built once for each process. `arguments` is JSON, since a cache cannot hash a dict."""
    from datatrove.pipeline import filters

    try:
        step = getattr(filters, name)(**json.loads(arguments))
        if isinstance(step, filters.SamplerFilter) or getattr(step, "keep_fraction", False):
            raise TypeError("its random choices depend on the order of the documents. Use the rule random_removal")
        return step
    except Exception as error:  # A filter's constructor may raise anything.
        raise DataError(f"Cannot use {name} as a datatrove filter: {error}") from error
