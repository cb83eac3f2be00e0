"""What each kind of job asks Slurm for."""

from dataclasses import replace

from fineweb_ablate.executors.slurm import client
from fineweb_ablate.experiment.executor import ExecutorConfig, Resources
from fineweb_ablate.store.tasks import Stage

CPUS_PER_GPU = 4


def with_device_chosen(settings: ExecutorConfig, stage: str) -> tuple[ExecutorConfig, list[str]]:
    """Settle `executor.device=auto` by the partition of that stage, since this machine may have no GPU.

    Also returns the notes for the user.
    """
    if settings.device != "auto":
        return settings, []
    if client.has_gpus(settings.resources(stage).partition):
        return replace(settings, device="cuda"), []
    work = "scoring" if stage == "eval" else "training"
    return replace(settings, device="cpu"), [f"Slurm lists no GPU for {work}, so models run on CPUs."]


def for_data(settings: ExecutorConfig, stage: Stage) -> tuple[Resources, list[str]]:
    """For one element of a data stage's array. Also returns the notes for the user."""
    resources, notes = settings.resources("data", stage.name), []
    if resources.gpus is None and stage.uses_accelerator and settings.device != "cpu":
        resources = replace(resources, gpus=int(client.has_gpus(resources.partition)))
        if not resources.gpus and client.has_gpus(None):
            key = f"executor.stages.{stage.name}.partition"
            notes.append(f"{stage.name} runs on CPUs, since {resources.partition} has no GPU. See {key}.")
    cpus = resources.cpus or CPUS_PER_GPU * (resources.gpus or 0) or settings.threads
    return replace(resources, cpus=cpus), notes


def for_model(settings: ExecutorConfig, stage: str) -> Resources:
    """For each node of a job that trains or scores."""
    resources = settings.resources(stage)
    ranks = settings.gpus // settings.nodes if stage == "train" else 1
    if settings.device == "cuda":
        gpus = resources.gpus or ranks
        return replace(resources, gpus=gpus, cpus=resources.cpus or CPUS_PER_GPU * gpus)
    return replace(resources, cpus=resources.cpus or ranks * settings.threads)


def for_check(settings: ExecutorConfig) -> Resources:
    """For a check, and for the command's last step."""
    resources = settings.resources("data", "report")
    return replace(resources, cpus=resources.cpus or settings.threads)
