"""Replays the verdicts' statistics on other groups' real runs: OLMo's for false keeps, FinePhrase's for effects.

python perf/replay_seeds.py FOLDER [DEALS]

FOLDER has olmo_seed_noise.csv (Heineman et al. 2025), finephrase.csv (Niklaus et al. 2026) and olmix_24_topics.csv
(Chen et al. 2026). A deal gives real runs at random to a baseline and its variants. Deals reuse the same few runs, so
a rate is less certain than their number suggests.
"""

import sys
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sequential_rates import run_rounds
from verdict_rates import Design, bounds

from eval.benchmarks import task_weights as plain_shares
from fineweb_ablate.verdicts.decide import judge_runs
from fineweb_ablate.verdicts.weights import BUILT_IN_WEIGHTS, shares_of, task_weights

# Our tasks by the names that these groups give them.
NAMES = {task: task for task in BUILT_IN_WEIGHTS} | {"siqa": "socialiqa", "commonsense_qa": "csqa"}
# OLMo's runs of initial seeds lack it, and so does Olmix.
TESTED_TASKS = [task for task in NAMES if task != "openbookqa"]
# Earlier, the models are far from their later course.
FIRST_STEP = 5000
STEPS_BETWEEN_REPLAYS = 5000
FINEPHRASE_BASELINE = "fw_edu_hq"
FINEPHRASE_VARIANT = "mix-fw_edu_hq-table_smollm2_1.7b_hq"
FINEPHRASE_SCORE = "agg_score_macro"
FINEPHRASE_STEPS = 10_000
# In a run's standard deviations.
GAIN_BANDS = [0, 1, 2, 4, 8, 100]
# The seed of the variants that were trained once.
SINGLE_SEED = 606


class Replay(NamedTuple):
    variants: int
    # None for seeds=auto.
    design: Design | None

    def low_ends(self, dealt: np.ndarray) -> np.ndarray:
        """A row for each deal. `dealt` has each variant's runs, the baseline's first, with one seed in each column."""
        if self.design is None:
            return run_rounds(dealt, budget=dealt[0].size).low
        return bounds(self.design.planned(dealt))[0].T


def read_olmo(folder: Path, varied: str) -> pd.DataFrame:
    """Bits per byte with a column for each task, and a row for each step and seed."""
    runs = pd.read_csv(folder / "olmo_seed_noise.csv").query("varied == @varied and step >= @FIRST_STEP")
    columns = {f"{name}_bpb": task for task, name in NAMES.items()}
    return runs.set_index(["step", "seed"])[list(columns)].rename(columns=columns)


def noise_of(scores: pd.DataFrame | pd.Series) -> pd.Series | float:
    return scores.groupby("step").var().mean() ** 0.5


def gain_per_doubling(scores: pd.Series) -> float:
    means = scores.groupby("step").mean()
    return -np.polyfit(np.log2(means.index), means, 1)[0]


def derived_weights(folder: Path) -> dict[str, float]:
    """The built-in weights, from the runs that differ in data order."""
    runs = read_olmo(folder, "data_order")
    weights = runs.apply(gain_per_doubling) / noise_of(runs) ** 2
    return (weights / weights.sum()).round(3).to_dict()


def mean_of(scores: pd.DataFrame, shares: Mapping[str, float]) -> pd.Series:
    return scores[list(shares)] @ pd.Series(shares)


def print_built_in_weights(folder: Path) -> None:
    print(f"Derived from OLMo's data orders: {derived_weights(folder)}\n")
    runs = read_olmo(folder, "init")
    mixtures = pd.read_csv(folder / "olmix_24_topics.csv")
    mixtures = pd.DataFrame({task: mixtures[f"bpb_{NAMES[task]}:rc::olmes"] for task in TESTED_TASKS})
    print("| Score | Noise over initial seeds | Gain from twice the steps / noise | Spread of Olmix / noise |")
    print("|---|--:|--:|--:|")
    for name, shares in {"Plain": plain_shares(TESTED_TASKS), "Weighted": shares_of(TESTED_TASKS)}.items():
        scores = mean_of(runs, shares)
        noise, spread = noise_of(scores), mean_of(mixtures, shares).std()
        print(f"| {name} | {noise:.4f} | {gain_per_doubling(scores) / noise:.1f} | {spread / noise:.1f} |")


def print_false_keeps(folder: Path, deals: int) -> None:
    """All 19 runs train on one corpus, so any keep is false. No two share a seed: their pairing is arbitrary."""
    runs = pd.concat(read_olmo(folder, varied) for varied in ("data_order", "init"))
    scores = {
        name: -mean_of(runs, shares).unstack("seed").dropna()
        for name, shares in {"plain": plain_shares(TESTED_TASKS), "weighted": shares_of(TESTED_TASKS)}.items()
    }
    steps = [step for step in scores["plain"].index if step % STEPS_BETWEEN_REPLAYS == 0]
    print(f"| Design | Variants | Any `keep` over {len(steps)} steps: plain | Weighted |\n|---|--:|--:|--:|")
    for name, replay in [
        ("3 paired seeds", Replay(1, Design(3, 3))),
        ("3 paired seeds", Replay(5, Design(3, 3))),
        ("3 against 3 other seeds", Replay(1, Design(3, 3, shares_seeds=False))),
        ("3 against 3 other seeds", Replay(5, Design(3, 3, shares_seeds=False))),
        ("3 against 5", Replay(4, Design(3, 5))),
        ("1 against 5", Replay(1, Design(1, 5))),
        ("1 against 5", Replay(14, Design(1, 5))),
        ("`auto`, up to 9 seeds", Replay(1, None)),
    ]:
        rates = []
        for table in scores.values():
            random = np.random.default_rng(0)
            # Each deal is of one step's scores.
            dealt = random.permuted(table.loc[random.choice(steps, deals)].to_numpy(), axis=1)
            rates.append((replay.low_ends(_shared_out(dealt, replay)) > 0).any(axis=1).mean())
        print(f"| {name} | {replay.variants} | {rates[0]:.1%} | {rates[1]:.1%} |", flush=True)


def _shared_out(runs: np.ndarray, replay: Replay) -> np.ndarray:
    """Give each run to one place in the design. Places that it does not use hold 0."""
    rows = replay.variants + 1
    if replay.design is None:
        return runs[:, : runs.shape[1] // rows * rows].reshape(len(runs), rows, -1)
    dealt = np.zeros((len(runs), rows, replay.design.columns))
    is_used = ~np.isnan(replay.design.planned(dealt[:1])[0])
    dealt[:, is_used] = runs[:, : is_used.sum()]
    return dealt


def read_finephrase(folder: Path) -> pd.DataFrame:
    """Each run's checkpoint at the end of the study's usual budget."""
    runs = pd.read_csv(folder / "finephrase.csv")
    return runs[runs["step"] == FINEPHRASE_STEPS]


def tasks_of(runs: pd.DataFrame) -> list[str]:
    return list(runs.loc[:, "arc_cf":"mmlu_redux_cf"])


def print_effects(folder: Path, deals: int) -> None:
    """How often a few seeds find the difference between the two variants that have nine, in each task at each size.

    The better variant, and its gain, are taken from all nine seeds.
    """
    replays = {
        "3 paired": Replay(1, Design(3, 3)),
        "3 against 3 others": Replay(1, Design(3, 3, shares_seeds=False)),
        "3 against 5": Replay(1, Design(3, 5)),
        "1 against 5": Replay(1, Design(1, 5)),
    }
    runs = read_finephrase(folder).query("seed != @SINGLE_SEED")
    random = np.random.default_rng(0)
    rows = []
    for (_, at_size), task in product(runs.groupby("scale"), [*tasks_of(runs), FINEPHRASE_SCORE]):
        table = at_size.pivot(index="variant", columns="seed", values=task)
        scores = table.loc[[FINEPHRASE_BASELINE, FINEPHRASE_VARIANT]].to_numpy()
        gain = np.diff(scores.mean(axis=1))[0] / scores.var(axis=1, ddof=1).mean() ** 0.5
        orders = random.permuted(np.tile(np.arange(scores.shape[1]), (deals, 1)), axis=1)
        # Turned so that the variant is the better one.
        dealt = np.sign(gain) * scores[:, orders].transpose(1, 0, 2)
        rounds = run_rounds(dealt, budget=scores.size)
        kept = {name: (replay.low_ends(dealt) > 0).mean() for name, replay in replays.items()}
        rows.append({"gain": abs(gain), **kept, "auto": (rounds.low > 0).mean(), "runs": rounds.seeds.sum(1).mean()})

    print(f"| Gain over noise | Comparisons | {' | '.join(replays)} | `auto`, up to 9 seeds | Its mean runs |")
    print(f"|---|{'--:|' * (len(replays) + 3)}")
    found = pd.DataFrame(rows)
    for gains, group in found.groupby(pd.cut(found["gain"], GAIN_BANDS), observed=True):
        shares = " | ".join(f"{group[name].mean():.0%}" for name in [*replays, "auto"])
        print(f"| {gains.left:g} to {gains.right:g} | {len(group)} | {shares} | {group['runs'].mean():.1f} |")


def print_single_runs(folder: Path) -> None:
    """The study's own design: most variants were trained once."""
    print("| Size | Variants with one run | `keep` | `drop` | `inconclusive` |\n|---|--:|--:|--:|--:|")
    for size, runs in read_finephrase(folder).groupby("scale"):
        scores = runs.set_index(["variant", "seed"])[FINEPHRASE_SCORE].to_dict()
        verdicts = judge_runs(scores, FINEPHRASE_BASELINE, against={}).query("seeds == 1")["verdict"]
        counts = " | ".join(str((verdicts == verdict).sum()) for verdict in ("keep", "drop", "inconclusive"))
        print(f"| {size} | {len(verdicts)} | {counts} |")


def print_pilot_weights(folder: Path) -> None:
    """Weights from `task_weights` at the smallest size, tested at the others."""
    runs = read_finephrase(folder)
    tasks = tasks_of(runs)
    pilot = runs.query("scale == '0.5B'").melt(["variant", "seed", "step"], tasks, "task").assign(metric="score")
    weightings = [dict.fromkeys(tasks, 1.0), task_weights(pilot, "score")]
    print("| Size | Spread of the variants over noise: equal weights | Weights from 0.5B |\n|---|--:|--:|")
    for size, at_size in runs.query("scale != '0.5B'").groupby("scale"):
        ratios = []
        for weights in weightings:
            by_variant = mean_of(at_size, weights).groupby(at_size["variant"])
            ratios.append(by_variant.mean().std() / by_variant.var().mean() ** 0.5)
        print(f"| {size} | {ratios[0]:.1f} | {ratios[1]:.1f} |")


def main(folder: Path, deals: int = 10_000) -> None:
    print_false_keeps(folder, deals)
    print()
    print_effects(folder, deals // 20)
    for print_table in (print_single_runs, print_built_in_weights, print_pilot_weights):
        print()
        print_table(folder)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
