"""The designs that a number of GPU-hours can buy at one scale, or on a ladder of two.

Each takes as many runs as the budget allows, up to a limit past which more are better spent on a larger model. Its
cost is the most that it can come to.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from fineweb_ablate.commands.plan.gpu_time import hours_for_base, hours_per_run
from fineweb_ablate.commands.plan.power import smallest_effect, smallest_gain
from fineweb_ablate.commands.plan.scales import AtScale
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.candidates import Candidates
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.results.catalog import Catalog
from fineweb_ablate.verdicts.design import EFFORT, as_matrix, fewest_runs, lay_out
from fineweb_ablate.workflow.factorial import FEWEST_CONFIRMING_SEEDS

MOST_SEEDS = 20
# For a factorial design. The user may ask for a larger one.
MOST_RUNS_PROPOSED = 160
# With fewer paired seeds than this, single runs against a baseline with several are worth listing too.
ENOUGH_SEEDS = 3
# From this many on, the layout's first try is about as good as the best that its search finds.
ROOMY_RUNS_PER_CANDIDATE = 4


@dataclass(frozen=True, kw_only=True)
class Design:
    kind: Literal["one_at_a_time", "factorial", "ladder"]
    # The smallest first. The last gives the verdicts.
    scales: Sequence[AtScale]
    # The variants that get a verdict.
    judged: Sequence[str]
    # Of each of those, and of the baseline. A factorial design's runs each have their own.
    seeds: int | None
    baseline_seeds: int | None
    # At each scale, with those that confirm a factorial design's result.
    runs: int
    confirming_runs: int = 0
    # The gain that it keeps four times in five, in a run's standard deviations.
    in_noise: float
    look: int
    command: str

    @property
    def gpu_hours(self) -> float:
        return cost(self.scales, self.runs)

    @property
    def is_paired(self) -> bool:
        return self.seeds is not None and self.seeds == self.baseline_seeds


def cost(scales: Sequence[AtScale], runs: int) -> float:
    """The GPU-hours of that many runs at each of the scales."""
    configs = [scale.experiment.config for scale in scales]
    return sum(hours_for_base(config) + runs * hours_per_run(config) for config in configs)


def fewest_runs_for_a_verdict(experiment: Experiment) -> int:
    """One of each variant, and a second of the baseline, which measures the noise."""
    return len(experiment.variants) + 1


def designs_at(scale: AtScale, budget: float, earlier: Sequence[Catalog]) -> Iterator[Design]:
    """`earlier` has the stored experiments at that scale, whose looks have spent some of the error rate."""
    runs, variants = _affordable_runs([scale], budget), len(scale.experiment.variants)
    seeds = min(runs // variants, MOST_SEEDS)
    if seeds > 1:
        yield _one_at_a_time([scale], seeds, seeds, earlier)
    if seeds < ENOUGH_SEEDS and runs > variants > 2:
        yield _one_at_a_time([scale], 1, min(runs - variants + 1, MOST_SEEDS), earlier)
    if design := _factorial(scale, runs, earlier):
        yield design


def ladder(scales: Sequence[AtScale], budget: float, earlier: Sequence[Catalog]) -> Design | None:
    """It is priced as if no variant stayed behind. `earlier` is for the largest scale."""
    seeds = min(_affordable_runs(scales, budget) // len(scales[-1].experiment.variants), MOST_SEEDS)
    return _one_at_a_time(scales, seeds, seeds, earlier) if seeds > 1 else None


def _affordable_runs(scales: Sequence[AtScale], budget: float) -> int:
    fixed = cost(scales, 0)
    runs = math.floor((budget - fixed) / (cost(scales, 1) - fixed))
    # Rounding can make the last run look affordable.
    return runs if cost(scales, runs) <= budget else runs - 1


def _one_at_a_time(scales: Sequence[AtScale], seeds: int, baseline_seeds: int, earlier: Sequence[Catalog]) -> Design:
    experiment = scales[-1].experiment
    variants, references = experiment.variants, experiment.references
    counts = [baseline_seeds if name == experiment.config.experiment.baseline else seeds for name in variants]
    planned = {name: frozenset(range(1, count + 1)) for name, count in zip(variants, counts, strict=True)}
    look = 1 + experiment.config.experiment.earlier_looks + _earlier_looks(references, planned, earlier)

    overrides = [f"experiment.seeds={_seed_list(seeds)}"]
    if baseline_seeds != seeds:
        overrides.append(f"experiment.baseline_seeds={_seed_list(baseline_seeds)}")
    if len(scales) > 1:
        overrides.insert(0, f"experiment.scales=[{','.join(str(scale.name) for scale in scales)}]")
    return Design(
        kind="ladder" if len(scales) > 1 else "one_at_a_time",
        scales=scales,
        judged=list(references),
        seeds=seeds,
        baseline_seeds=baseline_seeds,
        runs=sum(counts),
        in_noise=_smallest_gain(tuple(zip(variants, counts, strict=True)), tuple(references.items()), look),
        look=look,
        command=scales[-1].command(*overrides, chooses_scale=len(scales) == 1),
    )


def _earlier_looks(
    references: Mapping[str, str], planned: Mapping[str, frozenset[int]], earlier: Sequence[Catalog]
) -> int:
    """The most other sets of seeds on which any of the comparisons has been judged."""
    counts = []
    for sides in references.items():
        seen = {tuple(map(catalog.seeds_of, sides)) for catalog in earlier if sides in catalog.references.items()}
        seen.discard(tuple(planned[name] for name in sides))
        counts.append(sum(all(seeds) and max(map(len, seeds)) > 1 for seeds in seen))
    return max(counts)


def _factorial(scale: AtScale, affordable: int, earlier: Sequence[Catalog]) -> Design | None:
    settings = scale.experiment.config.experiment
    candidates = None
    with suppress(UserError):
        candidates = Candidates(scale.experiment)
    if not candidates or len(candidates.added) < 2:
        return None
    # It compares each with the baseline, and so does not answer for one that is to be judged against another.
    if candidates.with_own_reference:
        return None
    names = list(candidates.added)
    confirming = 2 * max(FEWEST_CONFIRMING_SEEDS, len(settings.seeds))
    runs = min(affordable - confirming, MOST_RUNS_PROPOSED, MOST_SEEDS * (len(names) + 1))
    if runs < fewest_runs(len(names)):
        return None
    designs = [catalog.factorial for catalog in earlier if catalog.factorial]
    other_sizes = {len(design.runs) for design in designs if set(design.candidates) == set(names)} - {runs}
    look = 1 + settings.earlier_looks + len(other_sizes)
    rivals = tuple(map(tuple, as_matrix(names, candidates.rivals).tolist()))
    in_noise = _smallest_effect(runs, rivals, look)
    if in_noise is None:
        return None
    return Design(
        kind="factorial",
        scales=[scale],
        judged=names,
        seeds=None,
        baseline_seeds=None,
        runs=runs + confirming,
        confirming_runs=confirming,
        in_noise=in_noise,
        look=look,
        command=scale.command("experiment.design=factorial", f"experiment.runs={runs}"),
    )


# Most small scales afford the largest design, which is then simulated once.
@cache
def _smallest_gain(seeds: tuple[tuple[str, int], ...], references: tuple[tuple[str, str], ...], look: int) -> float:
    counts = np.array([count for _, count in seeds])
    planned = np.where(np.arange(counts.max()) < counts[:, None], 0.0, np.nan)
    return smallest_gain(planned, [name for name, _ in seeds], dict(references), look)


@cache
def _smallest_effect(runs: int, rivals: tuple[tuple[bool, ...], ...], look: int) -> float | None:
    effort = EFFORT if runs < ROOMY_RUNS_PER_CANDIDATE * len(rivals) else 0
    return smallest_effect(lay_out(runs, np.array(rivals), effort=effort), look)


def _seed_list(count: int) -> str:
    return f"[{','.join(map(str, range(1, count + 1)))}]"
