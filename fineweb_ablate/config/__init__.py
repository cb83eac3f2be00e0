"""From the command line and YAML to frozen, validated dataclasses. `compose.py` is the way in.

overrides    adapts what the user typed to Hydra's grammar, with `quoting`
compose      has Hydra give plain values for each point of a sweep, with `composer`
editions     finds the defaults that a recorded experiment goes on with
ladder       turns the names in `experiment.scales` into scales
points       makes an experiment of one point's values
variants     follows each variant's `extends`, and finds the mixtures and references
recipes      turns a variant into steps, through `rules` and `binding`
sweep        merges the points that can be compared into one experiment
"""

from functools import cache
from pathlib import Path
from typing import Any

import yaml

# Found by path: importing `conf` could give the user's.
PACKAGED = Path(__file__).parents[2] / "conf"
# PyYAML's default loader and OmegaConf's are written in Python, and are ten times as slow.
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_packaged(file: Path) -> Any:
    """The values in a packaged YAML file. A test shows that they are those that OmegaConf would read."""
    return yaml.load(file.read_bytes(), LOADER)


@cache
def packaged_rules() -> dict[str, Any]:
    """The rules and rule sets of conf/rules/, by name, with no override applied."""
    rules: dict[str, Any] = {}
    for file in (PACKAGED / "rules").glob("*.yaml"):
        rules |= read_packaged(file)
    return rules
