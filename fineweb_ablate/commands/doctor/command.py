"""The doctor command. It checks the experiment's needs here, and the machines where its jobs will run."""

import json
import pickle
import secrets
import shutil
import socket
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from rich.console import RenderableType

from fineweb_ablate.commands.doctor.checks import Check, failed, has_failed, read_checks, skipped, warning
from fineweb_ablate.commands.doctor.cluster import ROLES, check_cluster
from fineweb_ablate.commands.doctor.needs import check_memory, check_needs, servers_of
from fineweb_ablate.commands.doctor.probe import examine
from fineweb_ablate.commands.doctor.visit import Visit
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.console import console
from fineweb_ablate.executors.slurm.client import CANNOT_ASK
from fineweb_ablate.executors.slurm.resources import with_device_chosen
from fineweb_ablate.executors.slurm.sbatch import check_path
from fineweb_ablate.graph.experiment import Graph
from fineweb_ablate.report.table import Table, text_columns
from fineweb_ablate.report.terminal import render
from fineweb_ablate.results.speeds import Speed, save_speed
from fineweb_ablate.stages.driver import ask_driver
from fineweb_ablate.store.locks import locked
from fineweb_ablate.workflow.assets import all_assets
from fineweb_ablate.workflow.checks import check_devices_fit
from fineweb_ablate.workflow.order import Workflow


def doctor(workflow: Workflow) -> Outcome:
    config = workflow.graph.config
    check_devices_fit(config, trains_here=False)
    checks = list(check_needs(workflow))
    visit = _visit_for(workflow.graph, passed={check.name for check in checks if check.state == "ok"})
    speed = None
    try:
        visit.checks.mkdir(parents=True)
        visit.logs.mkdir()
        with locked(visit.lock):
            checks += _on_slurm(visit) if config.executor.name == "slurm" else _on_this_machine(visit)
        checks += sorted(read_checks(visit.checks), key=_order_of_job)
        if visit.speed_file.exists():
            speed = Speed(**json.loads(visit.speed_file.read_bytes()))
            save_speed(config.store, config.scale, speed)
    finally:
        _clear_away(visit, keep_logs=has_failed(checks))
    checks = [check._replace(where=check.where or visit.host) for check in checks]
    summary = {
        "ok": not has_failed(checks),
        "checks": [check._asdict() for check in checks],
        "tokens_per_second": speed and speed.tokens_per_second,
        "speed": speed and asdict(speed),
    }
    return Outcome(summary, list(_display(checks, speed)), notes=[], has_failed=has_failed(checks))


def _visit_for(graph: Graph, passed: set[str]) -> Visit:
    """`passed` has the names of the checks that have."""
    return Visit(
        folder=graph.store.parent / "doctor" / secrets.token_hex(4),
        config=graph.config,
        host=socket.gethostname(),
        assets=all_assets(graph.experiment) if "assets" in passed else [],
        servers=servers_of(graph) if "inputs" in passed else [],
        tokenizer=graph.entry(graph.tokenizer) if "tokenizer" in passed else None,
        items=graph.item_entries if "items" in passed else {},
        start=graph.start if "tokenizer" in passed else None,
    )


def _on_this_machine(visit: Visit) -> Iterator[Check]:
    settings = visit.config.executor
    on_gpu = settings.device != "cpu" and ask_driver().cards
    yield check_memory(replace(visit.config, executor=replace(settings, device="cuda" if on_gpu else "cpu")))
    if settings.name == "ray":
        yield skipped("data job", "Ray's other nodes are not examined. Run doctor on one of them too.")
    visit.file.write_bytes(pickle.dumps(visit))
    console.print("Checking this machine, and training for a few steps.")
    examine(visit, "all")


def _on_slurm(visit: Visit) -> Iterator[Check]:
    try:
        check_path(visit.folder)
        settings, notes = with_device_chosen(visit.config.executor, "train")
        for note in notes:
            yield warning("GPU", note, "Name one with GPUs in executor.stages.train.partition, or set executor.device.")
        visit = replace(visit, config=replace(visit.config, executor=settings))
        visit.file.write_bytes(pickle.dumps(visit))
        yield from check_cluster(visit)
    except CANNOT_ASK as error:
        yield failed("Slurm", str(error), "Mend that, and give the command on a node from which you can run sbatch.")


def _order_of_job(check: Check) -> int:
    role = check.where.partition(" ")[0]
    return ROLES.index(role) if role in ROLES else 0


def _clear_away(visit: Visit, keep_logs: bool) -> None:
    for folder in (visit.trial, visit.checks) if keep_logs else (visit.folder,):
        shutil.rmtree(folder, ignore_errors=True)


def _display(checks: Sequence[Check], speed: Speed | None) -> Iterator[RenderableType]:
    # Many nodes mostly say the same, and take one row.
    places: dict[tuple[str, str, str, str], list[str]] = {}
    for check in checks:
        places.setdefault((check.name, check.state, check.detail, check.remedy), []).append(check.where)
    rows = [
        [name, state, where[0] + (f" and {len(where) - 1} more" if len(where) > 1 else ""), detail]
        for (name, state, detail, _), where in places.items()
    ]
    yield render(Table(text_columns("check", "state", "where", "found"), rows), wraps=True)
    for name, state, detail, remedy in places:
        if remedy:
            yield f"{state.capitalize()}: {name}: {detail}\n  {remedy}"
    counts = Counter(check.state for check in checks)
    yield (
        ", ".join(f"{counts[state]} {state}" for state in ("ok", "warning", "failed", "skipped") if counts[state]) + "."
    )
    if speed:
        yield "`plan` now uses the measured speed for this model."
