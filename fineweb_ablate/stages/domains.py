"""The stage that gives each document the share of its domain's surviving documents that pass a filter."""

from pathlib import Path

from data_pipeline.domains import write_domain_shares
from fineweb_ablate.stages.formats import ROWS, shard_file
from fineweb_ablate.store.tasks import Counts, Output, Stage


def domain_shares(out: Output, domains: list[Path], masks: list[Path], passing: list[Path]) -> Counts:
    write_domain_shares(
        [entry / ROWS for entry in domains],
        [entry / ROWS for entry in masks],
        [entry / ROWS for entry in passing],
        outs=[out / shard_file(shard) for shard in range(len(domains))],
    )
    return {}


DOMAINS = Stage("domains", version=1, function=domain_shares)
