"""How an experiment's verdicts compared its runs, so that other scores can be compared in the same way."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from fineweb_ablate.experiment.runs import Run
from fineweb_ablate.results.findings import Findings, RunResult
from fineweb_ablate.verdicts.decide import judge_runs
from fineweb_ablate.verdicts.effects import judge_effects
from fineweb_ablate.verdicts.sequential import LOOKS_RESERVED

if TYPE_CHECKING:
    import pandas as pd


class Gain(NamedTuple):
    """With None for what the runs cannot measure."""

    delta: float | None
    low: float | None
    high: float | None


class Comparisons:
    """All of the experiment's comparisons, even if the findings are narrowed to some: each moves the others' margin."""

    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        catalog = findings.catalog
        if catalog:
            references = catalog.references
            self.adds_seeds = catalog.judging.adds_seeds
        else:
            references = {name: verdict["against"] for name, verdict in findings.verdicts.items()}
            self.adds_seeds = findings.settings.get("experiment", {}).get("adds_seeds", False)
        # Without a factorial design's candidates, which have no runs of their own.
        self.references = {name: reference for name, reference in references.items() if not findings.is_effect(name)}
        self.variants = {*self.references, *self.references.values()}
        self.unchanged = [name for name in self.references if self._is_unchanged(name)]
        self.changed = [name for name in self.references if name not in self.unchanged]
        # Where all were to have the same seeds, a run that is missing takes its partner out.
        self.pairs_only = catalog is not None and len({catalog.seeds_of(name) for name in self.variants}) == 1

    def look(self, name: str) -> int:
        """The look whose error rate its interval has."""
        return self.findings.verdicts.get(name, {}).get("look", 1) + (LOOKS_RESERVED if self.adds_seeds else 0)

    def seeds_of(self, name: str) -> set[int]:
        return {result.run.seed for result in self.findings.runs_of(name)}

    def shared_seeds(self, name: str) -> set[int]:
        """Those that its reference has too."""
        return self.seeds_of(name) & self.seeds_of(self.references[name])

    def gains(self, read: Callable[[RunResult], float], sign: int) -> dict[str, Gain]:
        """The gain of each variant that has a verdict, in the score that `read` gives. `sign` is as a metric's."""
        scores = {result.run: sign * read(result) for result in self.findings.runs}
        gains = self._effects(scores) | self._differences(scores)
        return {name: gains[name] for name in self.findings.verdicts if name in gains}

    def _differences(self, scores: Mapping[Run, float]) -> dict[str, Gain]:
        scores = {run: score for run, score in scores.items() if run.variant in self.variants}
        if not scores:
            return {}
        # Every other variant has its reference in `against`.
        baseline = min(self.variants - self.references.keys() or self.variants)
        frame = judge_runs(
            scores,
            baseline,
            against=self.references,
            unchanged=self.unchanged,
            look={name: self.look(name) for name in self.references},
            pairs_only=self.pairs_only,
        )
        return _gains_in(frame)

    def _effects(self, scores: Mapping[Run, float]) -> dict[str, Gain]:
        import numpy as np

        factorial = self.findings.factorial
        runs = [run for run in scores if factorial and run.variant in factorial.runs]
        if not (factorial and runs):
            return {}
        names = factorial.measured
        effects = judge_effects(
            np.array([[name in factorial.combinations[run.variant] for name in names] for run in runs]),
            np.array([scores[run] for run in runs]),
            filters=names,
            labels=list(map(str, runs)),
            look={name: self.look(name) for name in names},
        )
        return _gains_in(effects.verdicts)

    def _is_unchanged(self, name: str) -> bool:
        if name in self.findings.verdicts:
            return self.findings.verdicts[name]["verdict"] == "no_change"
        # The same tokens make the same run.
        keys = {result.run: result.key for result in self.findings.runs}
        reference = self.references[name]
        shared_seeds = self.shared_seeds(name)
        return bool(shared_seeds) and all(keys[Run(name, seed)] == keys[Run(reference, seed)] for seed in shared_seeds)


def _gains_in(verdicts: "pd.DataFrame") -> dict[str, Gain]:
    columns = [verdicts[column].tolist() for column in Gain._fields]
    # Accuracies often tie, and their difference is then a rounding error of either sign.
    return {
        name: Gain(*(None if math.isnan(number) else round(number, 12) + 0.0 for number in numbers))
        for name, *numbers in zip(verdicts["variant"], *columns, strict=True)
    }
