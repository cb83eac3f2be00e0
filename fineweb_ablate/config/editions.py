"""Finds the edition of the defaults that a command line goes on with, so that better defaults retrain nothing.

Each file in conf/edition/ is one set of defaults. A new experiment takes the newest, and its record keeps that choice.
In a store that holds `experiment=demo` under the edition `first`:

    experiment=demo                               first: it is that experiment
    experiment=demo variant=raw seed=1            first: it is a part of it
    experiment=demo experiment.seeds=[1,2,3,4]    first: it needs the runs that exist, and one more of each variant
    experiment=demo edition=second                second, as typed
    experiment=c4_rules                           the newest

Only what was typed is compared. The settings cannot be validated yet, since they may make sense under one edition only.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from fineweb_ablate.config import PACKAGED, read_packaged
from fineweb_ablate.config.points import SweepPoint
from fineweb_ablate.store.command_line import BASELINE_KEYS, CommandLine
from fineweb_ablate.store.records import SEARCH_SUFFIX, Record, readable_records

NAMING_KEYS = ("experiment", "experiment.name")


@cache
def newest_edition() -> str:
    defaults = read_packaged(PACKAGED / "fineweb_ablate.yaml")["defaults"]
    return next(choice["edition"] for choice in defaults if isinstance(choice, dict) and "edition" in choice)


def recorded_editions(line: CommandLine, points: Sequence[SweepPoint]) -> list[str | None]:
    """For each point, the edition of the recorded experiment that it is or extends, or None if it is new.

    `line` is without the command's own keys. Points that may become one experiment get one edition.
    """
    groups: dict[tuple[Path, str | None], list[SweepPoint]] = {}
    for point in points:
        groups.setdefault(_store_and_name(point), []).append(point)
    editions = {(store, name): _recorded_edition(line, store, name, group) for (store, name), group in groups.items()}
    return [editions[_store_and_name(point)] for point in points]


def _store_and_name(point: SweepPoint) -> tuple[Path, str | None]:
    workdir = Path(str(point.values.get("workdir")))
    # Validation reports a home folder that does not exist.
    with suppress(RuntimeError):
        workdir = workdir.expanduser()
    name = point.values["experiment"]["name"]
    return workdir.absolute() / "store", str(name) if name else None


def _recorded_edition(line: CommandLine, store: Path, name: str | None, points: Sequence[SweepPoint]) -> str | None:
    if not line.defining:
        return None
    # Where no variants are defined, `variant=` says what the experiment is.
    narrowing_keys = ("seed", "variant") if points[0].values["experiment"]["variants"] else ("seed",)

    def differences(record: Record, ignored_keys: Sequence[str] = ()) -> int:
        return len(line.without(*ignored_keys).defining ^ record.command_line.without(*ignored_keys).defining)

    def is_from_elsewhere(record: Record) -> bool:
        recorded = record.line_in(store)
        return (recorded.folder, recorded.config_dir) != (line.folder.resolve(), line.config_dir)

    def is_its_own(record: Record) -> bool:
        is_whole_of_it = record.command_line.defining <= line.defining and not differences(record, narrowing_keys)
        return is_whole_of_it and not is_from_elsewhere(record)

    def has_its_name(record: Record) -> bool:
        return record.name.removesuffix(SEARCH_SUFFIX) == name

    def may_share_runs(record: Record) -> bool:
        if name:
            return has_its_name(record) and _has_runs(record)
        is_named = any(
            override.partition("=")[0].lstrip("+") in NAMING_KEYS for override in record.command_line.overrides
        )
        return not is_named and any(_has_runs(record, f"{variant} ") for variant in _variants_named(points))

    def distance(record: Record) -> tuple[int, ...]:
        return (
            not is_its_own(record),
            # One sweep over `experiment` leaves a record for each, with the same command line.
            not has_its_name(record),
            differences(record, narrowing_keys),
            is_from_elsewhere(record),
            differences(record),
            record.command_line.value_of(*BASELINE_KEYS) != line.value_of(*BASELINE_KEYS),
        )

    related = [record for record in readable_records(store) if is_its_own(record) or may_share_runs(record)]
    # Of equally near ones, this takes the latest.
    return min(related, key=distance).command_line.edition if related else None


def _has_runs(record: Record, label_start: str = "") -> bool:
    """A run that waits in Slurm's queue has a stream in the record, and no training yet."""
    return any(label.startswith((f"train {label_start}", f"stream {label_start}")) for label in record.entries)


def _variants_named(points: Iterable[SweepPoint]) -> set[str]:
    names = []
    for point in points:
        settings = point.values["experiment"]
        names += [point.values["only_variant"], settings["baseline"]]
        if isinstance(settings["variants"], dict):
            names += settings["variants"]
    return {str(name) for name in names if name}
