"""Reads the packaged YAML files for Hydra, ours and its own, each once in a process and with the quick parser."""

import pickle
from functools import cache
from pathlib import Path

import hydra.conf
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.core_plugins.importlib_resources_config_source import ImportlibResourcesConfigSource
from hydra.plugins.config_source import ConfigResult, ConfigSource
from omegaconf import OmegaConf

from fineweb_ablate.config import read_packaged

HYDRAS_OWN = Path(hydra.conf.__file__).parent


class PackagedConfigSource(FileConfigSource):
    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        # Hydra has its own error for a missing file.
        return _loaded(file, self) if file.is_file() else super().load_config(config_path)


class HydrasOwnConfigSource(ImportlibResourcesConfigSource):
    def load_config(self, config_path: str) -> ConfigResult:
        file = HYDRAS_OWN / self._normalize_file_name(config_path)
        return _loaded(file, self) if file.is_file() else super().load_config(config_path)


def _loaded(file: Path, source: ConfigSource) -> ConfigResult:
    return ConfigResult(
        config=pickle.loads(_pickled(file)),
        path=source.full_path(),
        provider=source.provider,
        header=source._get_header_dict(file.read_text("utf-8")),
    )


@cache
def _pickled(file: Path) -> bytes:
    """Hydra changes what it is given, and unpickling is the quickest way to copy it."""
    return pickle.dumps(OmegaConf.create(read_packaged(file) or {}))
