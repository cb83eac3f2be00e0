"""Composes the points of a sweep as Hydra does, but merges the files once for all points that choose the same ones.

In `-m scale=tiny,screen rules.words.min=20,50,100`, `scale` chooses a file and `rules.words.min` sets a value. So the
six points need two merges, and merging is most of the time that a point takes.
"""

import pickle

from hydra._internal.config_loader_impl import ConfigLoaderImpl, get_overrides_dirname
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig


class PointComposer:
    """Gives what `loader.load_sweep_config(whole, overrides)` gives. `whole` is the configuration of the whole line."""

    def __init__(self, loader: ConfigLoaderImpl, whole: DictConfig) -> None:
        self.loader = loader
        self.whole = whole
        # By the overrides that chose the files. Unpickling is the quickest way to copy a configuration.
        self._merged: dict[tuple[str, ...], bytes] = {}

    def compose(self, overrides: list[str]) -> DictConfig:
        parsed = OverridesParser.create().parse_overrides(overrides)
        values = [override for override in parsed if self._sets_a_value(override)]
        choices = tuple(str(override.input_line) for override in parsed if not self._sets_a_value(override))
        if choices not in self._merged:
            self._merged[choices] = pickle.dumps(self.loader.load_sweep_config(self.whole, list(choices)))
        config = pickle.loads(self._merged[choices])
        self.loader._apply_overrides_to_config(values, config)
        _list_overrides(config, [override for override in parsed if not override.is_hydra_override()])
        return config

    def _sets_a_value(self, override: Override) -> bool:
        if override.is_hydra_override() or override.is_sweep_override():
            # Hydra has rules of its own for these.
            return False
        return isinstance(override.value(), dict) or not self.loader.repository.group_exists(override.key_or_group)


def _list_overrides(config: DictConfig, overrides: list[Override]) -> None:
    """Fill in the two keys under `hydra` that say what was typed. Interpolations can read them."""
    config.hydra.overrides.task = [override.input_line for override in overrides]
    naming = config.hydra.job.config.override_dirname
    config.hydra.job.override_dirname = get_overrides_dirname(
        overrides, exclude_keys=naming.exclude_keys, item_sep=naming.item_sep, kv_sep=naming.kv_sep
    )
