"""Where the work runs. docs/clusters.md explains each key."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, NonNegativeInt, PositiveInt, StrictBool

Amount = Annotated[FiniteFloat, Field(gt=0)]
# Each becomes a line of a job script, where sbatch has its own rules for quotes and backslashes.
Value = Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f\\]+$")]
Option = Annotated[str, Field(pattern=r"^[a-z][a-z_-]*$")]
# The graph's order and its stopping rest on these.
OWN_OPTIONS = {"array", "chdir", "dependency", "error", "job-name", "nodes", "ntasks", "output", "signal", "wait"}


@dataclass(frozen=True)
class Resources:
    """What a Slurm job asks for. None leaves it to the site."""

    partition: Value | None = None
    account: Value | None = None
    qos: Value | None = None
    hours: Amount | None = None
    memory_gb: Amount | None = None
    cpus: PositiveInt | None = None
    gpus: NonNegativeInt | None = None
    requeues: NonNegativeInt | None = None
    options: Mapping[Option, StrictBool | Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if own := OWN_OPTIONS & {name.replace("_", "-") for name in self.options}:
            raise ValueError(f"options.{min(own)} is set by the submission itself")


@dataclass(frozen=True)
class ExecutorConfig:
    name: Literal["local", "slurm", "ray"]
    workers: PositiveInt | None
    threads: PositiveInt
    device: Literal["auto", "cpu", "cuda"]
    gpus: PositiveInt = 1
    nodes: PositiveInt = 1
    launcher: Annotated[tuple[str, ...], Field(min_length=1)] = ("srun",)
    address: str | None = None
    stages: Mapping[str, Resources] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.gpus % self.nodes:
            raise ValueError(f"gpus ({self.gpus}) counts all nodes, so it must be a multiple of nodes ({self.nodes})")
        if self.resources("train").gpus is not None:
            raise ValueError("a run's GPUs are executor.gpus, so stages.train and stages.all take no gpus")

    def resources(self, *names: str) -> Resources:
        """Those of `all`, changed by each of `names` in turn."""
        merged = Resources()
        for own in filter(None, map(self.stages.get, ("all", *names))):
            given: dict[str, Any] = {key: value for key, value in vars(own).items() if value is not None}
            given["options"] = {**merged.options, **own.options}
            merged = replace(merged, **given)
        return merged
