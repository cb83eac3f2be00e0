"""Where models run."""

from functools import cache

from fineweb_ablate.errors import UserError


@cache
def choose_device(setting: str) -> str:
    if setting == "cpu":
        return setting
    import torch

    if setting == "cuda" and not torch.cuda.is_available():
        raise UserError("executor.device is cuda, and torch finds no GPU.")
    return "cuda" if torch.cuda.is_available() else "cpu"
