"""What the user typed, and which of it defines an experiment."""

import re
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

# These say how any command works, and leave the experiment the same. So do a command's own keys.
GENERAL_KEYS = ("workdir", "json", "offline", "executor", "hydra")
# These change verdicts, and no stored work.
JUDGING_KEYS = (
    "baseline",
    *(f"experiment.{key}" for key in ("baseline", "metric", "min_gain", "max_tokens_removed", "earlier_looks")),
    "experiment.allow_differences",
)


@dataclass(frozen=True)
class CommandLine:
    overrides: tuple[str, ...] = ()
    config_dir: Path | None = None
    multirun: bool = False
    folder: Path = field(default_factory=Path.cwd)

    def without(self, *keys: str) -> "CommandLine":
        """Also without the keys below these."""
        if not keys:
            return self
        pattern = re.compile(rf"[+~]*({'|'.join(map(re.escape, keys))})[./=]")
        return replace(self, overrides=tuple(text for text in self.overrides if not pattern.match(text)))

    @property
    def defining(self) -> set[str]:
        return set(self.without(*GENERAL_KEYS, *JUDGING_KEYS).overrides)

    def __str__(self) -> str:
        config_dir = ["--config-dir", str(self.config_dir)] if self.config_dir else []
        return shlex.join([*(["-m"] if self.multirun else []), *config_dir, *self.overrides])
