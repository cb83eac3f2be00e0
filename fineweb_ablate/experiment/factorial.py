"""A factorial design, as an experiment's catalog keeps it. A field that is added here must have a default."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Factorial:
    # The variants whose effects are measured. None of them is trained by itself.
    candidates: list[str]
    # For each variant that the design adds, the candidates whose steps it has.
    combinations: dict[str, tuple[str, ...]]
    # The variant that is confirmed against the baseline on fresh seeds, once there is one.
    chosen: str | None = None
    # What a reader must know about how the design was laid out.
    notes: list[str] = field(default_factory=list)
