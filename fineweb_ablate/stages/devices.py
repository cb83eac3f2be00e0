"""Where models run."""

from functools import cache
from shutil import which
from typing import Literal

from fineweb_ablate.config.schema import ExecutorConfig
from fineweb_ablate.errors import UserError


@cache
def choose_device(setting: str) -> Literal["cpu", "cuda"]:
    if setting == "cpu":
        return "cpu"
    import torch

    if setting == "cuda" and not torch.cuda.is_available():
        raise UserError("executor.device is cuda, and torch finds no GPU.")
    return "cuda" if torch.cuda.is_available() else "cpu"


def check_devices(executor: ExecutorConfig) -> None:
    """Loads torch only where the settings ask for a GPU."""
    if executor.nodes > 1 and not which(executor.launcher[0]):
        raise UserError(f"executor.nodes needs executor.launcher, and there is no command {executor.launcher[0]}.")
    if executor.device == "cuda":
        choose_device("cuda")
    if executor.gpus > 1 and executor.device != "cpu":
        import torch

        if (found := torch.cuda.device_count()) < executor.gpus // executor.nodes:
            raise UserError(
                f"executor.gpus asks for {executor.gpus // executor.nodes} GPUs on this node, and torch finds {found}. "
                "With executor.device=cpu, processes stand in for them."
            )
