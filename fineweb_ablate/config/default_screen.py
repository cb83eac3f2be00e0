"""The defaults that hold only for `scale=screen` as it is named, where they were measured.

There, runs anneal one base model and held-out text decides. Whoever sets the model or its training gets just that
training, and whoever chooses the tasks gets a verdict on those tasks.
"""

from functools import cache
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from fineweb_ablate.config import PACKAGED, read_packaged
from fineweb_ablate.store.command_line import CommandLine
from fineweb_ablate.verdicts.metrics import HELD_OUT_METRIC

TRAINING_KEYS = ("model", "train", "start_from")
# Further scales are compared with the first, so all must be trained and judged alike.
FURTHER_SCALES_KEYS = ("select.scales", "experiment.scales")


def at_default_screen(then: object, otherwise: object, *, _root_: DictConfig) -> object:
    """The first value if all runs are at `scale=screen`, with its own model and training."""
    # In a sweep over a training key, the point that happens to have the screen's value must be like the others.
    typed = CommandLine(tuple(HydraConfig.get().overrides.task)).only(*(f"scale.{key}" for key in TRAINING_KEYS))
    screen = _packaged("scale", "screen")
    is_screen = all(_root_.scale[key] == screen[key] for key in TRAINING_KEYS)
    has_further_scales = any(OmegaConf.select(_root_, key) for key in FURTHER_SCALES_KEYS)
    return then if is_screen and not typed.overrides and not has_further_scales else otherwise


def default_metric(*, _root_: DictConfig) -> object:
    """Held-out text at the default screen, whose tasks' short answers are three times as noisy."""
    has_default_tasks = _root_.eval.tasks == _packaged("eval", "paper")["tasks"]
    if _root_.eval.held_out and has_default_tasks:
        return at_default_screen(HELD_OUT_METRIC, "bits_per_byte", _root_=_root_)
    return "bits_per_byte"


@cache
def _packaged(group: str, name: str) -> Any:
    """The values of conf/GROUP/NAME.yaml, over those of the files that it builds on."""
    values = read_packaged(PACKAGED / group / f"{name}.yaml")
    parents = [_packaged(group, parent) for parent in values.pop("defaults", []) if parent != "_self_"]
    return OmegaConf.to_container(OmegaConf.merge(*parents, values))
