"""The checks of what the experiment needs before any job: assets, items, inputs, disk and inodes."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

from data_pipeline.user_cache import cache_folder
from fineweb_ablate.commands.doctor.checks import Check, failed, ok, skipped, warning
from fineweb_ablate.commands.fetch import fetch_all
from fineweb_ablate.commands.plan.command import plan_work
from fineweb_ablate.executors.slurm.resources import GIB, host_memory_gb
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.graph.downloads import count_missing_downloads
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.inputs.assets import fetch
from fineweb_ablate.library_errors import FAILURES, USER_ERRORS
from fineweb_ablate.workflow import checks
from fineweb_ablate.workflow.assets import all_assets
from fineweb_ablate.workflow.order import Workflow

FETCH_ELSEWHERE = "Mend what that names. Without a network here, run `fetch` on a machine that has one."
QUOTA = "A quota may allow less: ask `quota` or `lfs quota`."


def check_needs(workflow: Workflow) -> Iterator[Check]:
    """Get all that `fetch inputs=false` gets, and compare the plan with the disk."""
    graph = workflow.graph

    def assets() -> str:
        names = all_assets(graph.experiment)
        for name in names:
            fetch(name)
        return f"{len(names)} are in {cache_folder()}, with the right checksums."

    def tokenizer() -> str:
        workflow.ensure([graph.tokenizer])
        checks.check_tokenizer_fits(graph)
        return "It fits the model."

    def items() -> str:
        workflow.load_items()
        return f"They are stored for: {', '.join(graph.items)}."

    def inputs() -> str:
        only_listed = replace(graph.experiment, config=replace(graph.config, inputs=False))
        fetch_all(replace(workflow, graph=Graph(only_listed)))
        return "The input files are listed, and the rules and their models load."

    found = [_attempt(step) for step in (assets, tokenizer, items)]
    yield from found
    if any(check.state == "failed" for check in found):
        yield from (skipped(name, "It needs the checks above to pass.") for name in ("inputs", "disk"))
        return
    listed = _attempt(inputs)
    yield listed
    if listed.state == "failed":
        yield skipped("disk", "It needs the input files' sizes.")
    else:
        yield from check_disk(graph.store, plan_work(workflow).json)


def check_disk(store: Path, its_plan: dict[str, Any]) -> Iterator[Check]:
    """`its_plan` is the JSON object of `plan`."""
    system = os.statvfs(store)
    remedy = "Choose a workdir with more room, free some with `gc`, or read fewer files (source.files)."
    free_gb = system.f_bavail * system.f_frsize / 1e9
    needed_gb = its_plan["disk_gb"] + (its_plan["disk_gb_while_training"] if its_plan["runs_left"] else 0)
    detail = f"The plan needs {needed_gb:,.2f} GB, and {free_gb:,.2f} are free."
    yield failed("disk", detail, remedy) if needed_gb > free_gb else ok("disk", f"{detail} {QUOTA}")

    needed = its_plan["inodes"]
    # Some file systems make inodes as they go, and report none.
    if not system.f_files:
        yield ok("inodes", f"The plan needs {needed:,}, and the file system tells of no limit.")
        return
    detail = f"The plan needs {needed:,}, and {system.f_favail:,} are free."
    yield failed("inodes", detail, remedy) if needed > system.f_favail else ok("inodes", detail)


def check_memory(config: Config) -> Check:
    """For training on this machine."""
    needed, total = host_memory_gb(config, "train") or 0, psutil.virtual_memory().total / GIB
    detail = f"Training may need {needed} GB, and this machine has {total:.0f}."
    if needed > total:
        return warning("memory", detail, "The estimate is an upper one. If the trial is killed, use a larger machine.")
    return ok("memory", detail)


def servers_of(graph: Graph) -> list[str]:
    """The web servers from which input files are left to download."""
    from huggingface_hub import constants

    servers = []
    for name in graph.experiment.chosen_recipes if graph.experiment.variants else []:
        source = graph.experiment.recipes[name].source
        on_hub = source.format == "hub" or str(source.path).startswith("hf://")
        address = urlsplit(constants.ENDPOINT if on_hub else str(source.path))
        # Without any password that the address holds.
        server = f"{address.scheme}://{address.netloc.rpartition('@')[2]}"
        is_new = address.scheme in ("http", "https") and server not in servers
        if is_new and count_missing_downloads([graph.extracts(name)], graph.store):
            servers.append(server)
    return servers


def _attempt(step: Callable[[], str]) -> Check:
    """The check that has the step's name."""
    try:
        return ok(step.__name__, step())
    except (*USER_ERRORS, *FAILURES) as error:
        return failed(step.__name__, str(error), FETCH_ELSEWHERE)
