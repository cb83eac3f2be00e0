"""The checks of a Slurm cluster, and the jobs that take the other checks to its nodes."""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from fineweb_ablate.commands.doctor.checks import Check, failed, ok, skipped, warning
from fineweb_ablate.commands.doctor.probe import MINUTES_ALLOWED, examine
from fineweb_ablate.commands.doctor.visit import Role, Visit
from fineweb_ablate.console import console
from fineweb_ablate.errors import UserError
from fineweb_ablate.executors.protocol import RUN_STAGES
from fineweb_ablate.executors.slurm import client, resources
from fineweb_ablate.executors.slurm.limits import FEWEST_JOBS, Room
from fineweb_ablate.executors.slurm.sbatch import refusal_of, sbatch
from fineweb_ablate.experiment.executor import Resources
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.stages.registry import all_stages

ROLES: tuple[Role, ...] = ("data", "train", "eval")
SECONDS_BETWEEN_LOOKS = 2
# A short job can start in the gaps between long ones.
LONGEST_HOURS = (MINUTES_ALLOWED + 5) / 60
DONE = "done"


def check_cluster(visit: Visit) -> Iterator[Check]:
    """Ask Slurm about each kind of job, and then send one of each and wait for them."""
    config = visit.config
    wanted, accepted = {}, []
    for name, (its_resources, notes) in _kinds_of_job(config).items():
        wanted[name] = its_resources
        key = f"executor.stages.{name}"
        if refusal := refusal_of(its_resources, _nodes_of(name, config)):
            remedy = f"Set {key}.partition, account, qos, hours and memory_gb to what `sinfo` and your site allow."
            yield failed("resources", f"Slurm would refuse the {name} jobs: {refusal}", remedy)
        else:
            accepted.append(name)
        yield from (warning("resources", note, f"Check the keys under {key}.") for note in notes)
    if accepted:
        yield ok("resources", f"Slurm accepts the jobs for: {', '.join(accepted)}.")
    yield _check_limits(config, wanted)
    for role in ROLES:
        if role not in accepted:
            yield skipped(f"{role} job", "It needs Slurm to accept such jobs.")
    yield from _send_jobs(visit, {role: wanted[role] for role in ROLES if role in accepted})


def _kinds_of_job(config: Config) -> dict[str, tuple[Resources, list[str]]]:
    """The resources of each, and the notes on them. A data stage is a kind of its own if the user has made it one."""
    settings = config.executor
    data = settings.resources("data")
    kinds = {
        "data": (replace(data, cpus=data.cpus or settings.threads), []),
        "report": (resources.for_check(settings), []),
        **{stage: resources.for_run(config, stage) for stage in RUN_STAGES},
    }
    for stage in all_stages():
        if stage.name in settings.stages and stage.name not in kinds:
            kinds[stage.name] = resources.for_data(settings, stage)
    return kinds


def _nodes_of(kind: str, config: Config) -> int:
    return config.executor.nodes if kind == "train" else 1


def _check_limits(config: Config, wanted: dict[str, Resources]) -> Check:
    room = Room(config.executor.max_jobs)
    try:
        for name, its_resources in wanted.items():
            room.check_allows(its_resources, FEWEST_JOBS if name == "report" else 1)
    except UserError as error:
        return failed("submit limit", str(error), "`sacctmgr show associations` and `sacctmgr show qos` list them.")
    limits = {limit.name: limit for limit in map(room.tightest, wanted.values())}.values()
    found = " ".join(f"{limit.name} is {limit.most:,}, and leaves room for {limit.left:,} jobs." for limit in limits)
    if min(limit.left for limit in limits) < FEWEST_JOBS:
        return warning("submit limit", found, "Work may have to wait for your other jobs to end.")
    return ok("submit limit", f"{found} More go in waves.")


def _send_jobs(visit: Visit, wanted: dict[Role, Resources]) -> Iterator[Check]:
    ids: dict[Role, str] = {}
    try:
        for role, its_resources in wanted.items():
            short = replace(
                its_resources,
                hours=min(its_resources.hours or LONGEST_HOURS, LONGEST_HOURS),
                options={**its_resources.options, "requeue": False, "no-requeue": True},
            )
            # Scoring needs the trial's checkpoint.
            after = [ids["train"]] if role == "eval" and "train" in ids else []
            folder = visit.logs / f"doctor-{role}"
            try:
                (ids[role],) = sbatch(
                    folder, [partial(_in_a_job, visit, role)], short, _nodes_of(role, visit.config), after
                )
            except UserError as error:
                yield failed(f"{role} job", str(error), "Try again when your other jobs have ended, or change that.")
        _wait_for(ids)
    finally:
        if ids:
            with suppress(*client.CANNOT_ASK):
                client.ask("scancel", "--quiet", *ids.values())
    for role in ids:
        folder = visit.logs / f"doctor-{role}"
        if (folder / DONE).exists():
            continue
        if role == "eval" and "train" in ids and not (visit.logs / "doctor-train" / DONE).exists():
            yield skipped("eval job", "It needs the train job to end well.")
            continue
        lines = [line for log in folder.glob("*_log.out") for line in log.read_text(errors="replace").splitlines()]
        yield failed(
            f"{role} job",
            f"Job {ids[role]} ended unfinished. " + (f"Its log ends: {lines[-1]}" if lines else "It wrote no log."),
            "The nodes need this Python environment and the workdir at the same paths as this machine has them. "
            f"See {folder}",
        )


def _in_a_job(visit: Visit, role: Role) -> None:
    examine(visit, role)
    (visit.logs / f"doctor-{role}" / DONE).touch()


def _wait_for(ids: dict[Role, str]) -> None:
    """Tells the user each time that a job's state changes."""
    roles = {job_id: role for role, job_id in ids.items()}
    last_told = ""
    names = ",".join(f"doctor-{role}" for role in ids)
    while ids:
        listing = client.ask("squeue", "--noheader", "--all", "--format=%i|%T|%r", f"--name={names}")
        rows = [row for row in (line.split("|", 2) for line in sorted(listing.splitlines())) if row[0] in roles]
        if not rows:
            return
        states = [f"the {roles[job_id]} job {job_id} {_in_words(state, reason)}" for job_id, state, reason in rows]
        if (told := f"Waiting: {'; '.join(states)}.") != last_told:
            console.print(told)
            last_told = told
        time.sleep(SECONDS_BETWEEN_LOOKS)


def _in_words(state: str, reason: str) -> str:
    if state != "PENDING":
        return "runs"
    return f"is queued ({reason})" if client.reason_to_wait(reason) else "is queued"
