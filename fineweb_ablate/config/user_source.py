"""Reads the user's YAML files for Hydra, which by itself heeds `# @package` only above all other lines."""

import re
from dataclasses import replace
from pathlib import Path

from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.errors import ConfigCompositionException
from hydra.plugins.config_source import ConfigResult

PACKAGE_LINE = re.compile(r"^(?:---)?[ \t]*#[ \t]*@package[ \t]+(\S+)[ \t]*$", re.MULTILINE)
# A line that is not blank, a comment, a YAML directive or the start of the document.
CONTENT_LINE = re.compile(r"^(?!(?:---)?[ \t]*(?:#|$)|%)", re.MULTILINE)


class UserConfigSource(FileConfigSource):
    """Also finds a `# @package` line under `---` or other comments."""

    def load_config(self, config_path: str) -> ConfigResult:
        loaded = super().load_config(config_path)
        file = Path(self.path) / self._normalize_file_name(config_path)
        text = file.read_text("utf-8")
        package_line = PACKAGE_LINE.search(text)
        if loaded.header["package"] or not package_line:
            return loaded
        if CONTENT_LINE.search(text[: package_line.start()]):
            raise ConfigCompositionException(
                f"{file} has `# @package {package_line[1]}` below its first key. Move that line to the top."
            )
        return replace(loaded, header=loaded.header | {"package": package_line[1]})
