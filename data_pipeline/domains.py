"""A document's domain, and the share of each domain's documents that pass a threshold."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_pipeline.masks import read_kept
from data_pipeline.tables import read_column, write_columns

# The scheme, a user's name and "www." may each be missing.
HOST = re.compile(r"\s*(?:[a-z][a-z0-9+.-]*://)?(?:[^/?#@]*@)?(?:www\.)?([^/?#:\s]*)")


class Domain(NamedTuple):
    """The URL's host, without "www.". Empty where there is no URL."""

    domain: str


def domain_of(url: str | None) -> Domain:
    match = HOST.match((url or "").lower())
    return Domain(match[1] if match else "")


def write_domain_shares(
    domains: Sequence[Path], masks: Sequence[Path], passing: Sequence[Path], outs: Sequence[Path]
) -> None:
    """Write each document's `domain_share`: of its domain's documents in `masks`, the share that `passing` keeps.

    Each argument has a file for each shard. A document with no domain gets 1.
    """
    import pandas as pd

    def count_by_domain(table: Path, mask: Path, passing_mask: Path) -> pd.DataFrame:
        documents = pd.DataFrame({"kept": read_kept(mask), "passes": read_kept(passing_mask)})
        return documents.groupby(read_column(table, "domain")).sum()

    totals = pd.concat(map(count_by_domain, domains, masks, passing)).groupby(level=0).sum()
    shares = totals["passes"] / np.maximum(totals["kept"], 1)
    shares[""] = 1.0
    for table, out in zip(domains, outs, strict=True):
        write_columns(out, domain_share=shares.reindex(read_column(table, "domain")).to_numpy())
