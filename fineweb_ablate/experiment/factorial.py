"""A factorial design, as an experiment's catalog keeps it. A field that is added here must have a default."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Factorial:
    # The variants whose effects are asked for. None of them is trained by itself.
    candidates: list[str]
    # For each variant that the design adds, the candidates whose steps it has.
    combinations: dict[str, tuple[str, ...]]
    # The variant that is confirmed against the baseline on fresh seeds, once there is one.
    chosen: str | None = None
    # What a reader must know about how the design was laid out.
    notes: list[str] = field(default_factory=list)
    # The combination of each of the design's runs, in the order of their seeds.
    runs: list[str] = field(default_factory=list)
    # The candidates that are in no run, because they change nothing or leave too few tokens.
    unchanged: list[str] = field(default_factory=list)
    too_short: list[str] = field(default_factory=list)
    # Sets of candidates that turned out to leave too few tokens together, once they were built.
    barred: list[tuple[str, ...]] = field(default_factory=list)

    @property
    def only_in_design(self) -> set[str]:
        """The combinations that serve the effects, and get no verdict of their own."""
        return self.combinations.keys() - {self.chosen}

    @property
    def measured(self) -> list[str]:
        return [name for name in self.candidates if name not in (*self.unchanged, *self.too_short)]
