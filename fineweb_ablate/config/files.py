"""The packaged conf/ folder, and the user's own beside it."""

from codecs import BOM_UTF8
from dataclasses import replace
from pathlib import Path

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fineweb_ablate.config import PACKAGED
from fineweb_ablate.config.validation import validate
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.variant import VariantConfig


def check_config_dir(config_dir: Path) -> None:
    """Refuse the user's files that Hydra would misread or pass over without a word."""
    if not config_dir.is_dir():
        raise UserError(f"--config-dir: there is no folder {config_dir.absolute()}.")
    for file in filter(Path.is_file, config_dir.glob("*/*.yaml")):
        content = file.read_bytes()
        if content.startswith(BOM_UTF8) and b"@package" in content:
            raise UserError(f"{file} starts with a BOM, which hides its @package line from Hydra. Save it without one.")
    for packaged in PACKAGED.rglob("*.yaml"):
        file = config_dir / packaged.relative_to(PACKAGED)
        if file.is_file() and file.read_bytes() != packaged.read_bytes():
            raise UserError(f"{file} has the name of a packaged file, which Hydra would use instead. Rename it.")


def recipe_files(config_dir: Path | None) -> dict[str, Path]:
    """The files in variant/, the user's and the packaged, by their recipe's name."""
    folders = [config_dir, PACKAGED] if config_dir else [PACKAGED]
    return {path.stem: path for folder in folders for path in (folder / "variant").glob("*.yaml")}


def read_variant(path: Path) -> VariantConfig:
    try:
        values = OmegaConf.to_container(OmegaConf.load(path), resolve=True)
        return replace(validate(VariantConfig, values), file=path.stem)
    except (UserError, yaml.YAMLError, OmegaConfBaseException, UnicodeError) as error:
        raise UserError(f"{path}: {error}") from error
