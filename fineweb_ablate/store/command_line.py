"""What the user typed, and which part of it defines an experiment. An experiment's record keeps it."""

import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

# These say how any command works, and leave the experiment the same. So do a command's own keys.
GENERAL_KEYS = ("workdir", "json", "offline", "executor", "hydra")
BASELINE_KEYS = ("baseline", "experiment.baseline")
# These change verdicts, and no stored work.
JUDGING_KEYS = (
    *BASELINE_KEYS,
    "experiment.metric",
    "experiment.weights",
    "experiment.min_gain",
    "experiment.max_tokens_removed",
    "experiment.earlier_looks",
    "experiment.allow_differences",
)


@dataclass(frozen=True)
class CommandLine:
    overrides: tuple[str, ...] = ()
    config_dir: Path | None = None
    multirun: bool = False
    # Where it was typed. Its relative paths start there.
    folder: Path = field(default_factory=Path.cwd)
    # The edition of the defaults that it is read with. None until it has been composed.
    edition: str | None = None

    def without(self, *keys: str) -> "CommandLine":
        """The same line without the overrides of these keys, or of the keys below them."""
        return replace(self, overrides=tuple(text for text in self.overrides if not _sets(text, keys)))

    def only(self, *keys: str) -> "CommandLine":
        """The same line with just the overrides of these keys, and of the keys below them."""
        return replace(self, overrides=tuple(text for text in self.overrides if _sets(text, keys)))

    def value_of(self, *keys: str) -> str | None:
        """The last value that was typed for any of these keys."""
        overrides = self.only(*keys).overrides
        return overrides[-1].partition("=")[2].strip("'\"") if overrides else None

    @property
    def defining(self) -> set[str]:
        """The overrides that tell one experiment from another, once a command's own keys are gone."""
        return set(self.without(*GENERAL_KEYS, *JUDGING_KEYS).overrides)

    def __str__(self) -> str:
        multirun = ["-m"] if self.multirun else []
        config_dir = ["--config-dir", str(self.config_dir)] if self.config_dir else []
        return shlex.join([*multirun, *config_dir, *self.overrides])


def _sets(override: str, keys: tuple[str, ...]) -> bool:
    return any(re.match(rf"[+~]*{re.escape(key)}[./=]", override) for key in keys)
