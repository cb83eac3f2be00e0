"""Lists another trainer's checkpoints, from a folder or from a CSV file.

    runs/base/seed-1/step-1000/        variant,seed,step,path
    runs/base-seed-2/checkpoint-1000/  base,1,1000,out/a/hf
    runs/c4-seed-1/                    c4,1,1000,me/model@step1000

A run's folder is VARIANT/SEED or VARIANT-seed-N. It is a model itself, or has one in a folder for each step.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fineweb_ablate.errors import UserError
from fineweb_ablate.inputs.models import ON_HUB

MODEL_CONFIG = "config.json"
PATH_COLUMNS = ("path", "checkpoint")
# The step of a run's only checkpoint, where none is given.
NO_STEP = 0
MOST_CHECKPOINTS = 20_000
SEED_FOLDER = re.compile(r"(seed|s)?[-_= ]?(?P<seed>\d+)", re.IGNORECASE | re.ASCII)
RUN_FOLDER = re.compile(r"(?P<variant>.+?)[-_. ]+seed[-_= ]?(?P<seed>\d+)", re.IGNORECASE)
# As transformers' Trainer, OLMo-core, Megatron, DeepSpeed and nanotron name them.
STEP_FOLDER = re.compile(
    r"(checkpoint|ckpt|global_step|step|iter)?[-_= ]?(?P<step>\d+)([-_]hf)?", re.IGNORECASE | re.ASCII
)
LAYOUTS = "VARIANT/seed-1/step-1000/ or VARIANT-seed-1/checkpoint-1000/, where the step's folder is optional"


class Checkpoint(NamedTuple):
    variant: str
    seed: int
    step: int
    # A folder, or a model on the hub.
    location: str
    # A table may give these.
    tokens: int | None = None
    settings: tuple[tuple[str, str], ...] = ()


class Listing(NamedTuple):
    checkpoints: list[Checkpoint]
    notes: list[str]


def list_checkpoints(path: Path) -> Listing:
    if path.is_dir():
        listing = _in_folder(path)
    elif path.exists():
        listing = Listing(_in_table(path), [])
    else:
        raise UserError(f"checkpoints: there is no folder or CSV file {path}.")
    if len(listing.checkpoints) > MOST_CHECKPOINTS:
        raise UserError(f"{path} has {len(listing.checkpoints):,} checkpoints, and the limit is {MOST_CHECKPOINTS:,}.")
    return listing


def _in_folder(root: Path) -> Listing:
    checkpoints, passed_over = [], []
    run_folders = {folder: (variant, seed) for variant, seed, folder in _run_folders(root)}
    for folder, (variant, seed) in run_folders.items():
        steps = {
            step_folder: int(match["step"])
            for step_folder in _subfolders(folder)
            if (match := STEP_FOLDER.fullmatch(step_folder.name)) and _is_model(step_folder)
        }
        checkpoints += [Checkpoint(variant, seed, step, str(step_folder)) for step_folder, step in steps.items()]
        others = [other for other in (folder, *_subfolders(folder)) if other not in steps and _is_model(other)]
        if not steps and len(others) == 1:
            checkpoints.append(Checkpoint(variant, seed, NO_STEP, str(others[0])))
        elif not steps:
            problem = "has several models, and none is named for a step" if others else f"holds no {MODEL_CONFIG}"
            passed_over.append(f"{folder.relative_to(root)} ({problem})")
        else:
            passed_over += [f"{other.relative_to(root)} (its model has no step)" for other in others]
    if not checkpoints:
        hint = " It is one model: score that with `eval eval.checkpoint=`." if _is_model(root) else ""
        raise UserError(f"checkpoints: {root} has no Hugging Face model in folders such as {LAYOUTS}.{hint}")

    for folder in _subfolders(root):
        inner = [] if folder in run_folders else _subfolders(folder)
        unnamed = [other for other in inner if other not in run_folders]
        if folder not in run_folders and len(unnamed) == len(inner):
            unnamed = [folder]
        passed_over += [f"{other.relative_to(root)} (not named for a run)" for other in unnamed]
    return Listing(checkpoints, [f"Not scored: {'; '.join(passed_over)}."] if passed_over else [])


def _run_folders(root: Path) -> Iterator[tuple[str, int, Path]]:
    for folder in _subfolders(root):
        if match := RUN_FOLDER.fullmatch(folder.name):
            yield match["variant"], int(match["seed"]), folder
            continue
        for seed_folder in _subfolders(folder):
            if match := SEED_FOLDER.fullmatch(seed_folder.name):
                if match[0].isdecimal() and _is_model(seed_folder):
                    # Taking one run's checkpoints for several runs would give an interval that is far too narrow.
                    raise UserError(
                        f"checkpoints: {seed_folder} may be a seed or a step. Lay the models out as {LAYOUTS}."
                    )
                yield folder.name, int(match["seed"]), seed_folder


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not path.name.startswith("."))


def _is_model(folder: Path) -> bool:
    return (folder / MODEL_CONFIG).is_file()


def _in_table(file: Path) -> list[Checkpoint]:
    # These load pandas, which a folder of checkpoints does without.
    from fineweb_ablate.verdicts.errors import ScoresError
    from fineweb_ablate.verdicts.score_rows import (
        cells_by_column,
        possible_headers,
        rows_of,
        runs_in,
        text_of,
        why_no_header,
    )

    with text_of(file) as text:
        for line, header in possible_headers(text):
            path_column = next((column for column in PATH_COLUMNS if column in header.columns), None)
            if path_column and "seed" in header.columns:
                rows = rows_of(text, header.separator, after_line=line)
                break
        else:
            names_runs = any("seed" in header.columns for _, header in possible_headers(text))
            raise ScoresError(why_no_header(text, ["variant", "seed", "path"] if names_runs else ["variant", "seed"]))
        cells = cells_by_column(header, rows, [*header.run_columns, path_column])
        paths = cells.pop(path_column)
        setting_columns = [column for column in cells if column not in ("variant", "seed", "step", "tokens", "run")]
        checkpoints = []
        for place, row in runs_in(cells, header, score_cells=()).to_dict("index").items():
            counts = {}
            for column in ("seed", "step", "tokens"):
                if column in row:
                    if isinstance(row[column], str) or not (row[column] >= 0 and float(row[column]).is_integer()):
                        given = cells[column][str(place)]
                        raise ScoresError(f"{place} has {given!r:.60} for {column}, which must be a whole number.")
                    counts[column] = int(row[column])
            location = _location(paths[str(place)], file.parent)
            if not location:
                raise ScoresError(
                    f"{place} has the path {paths[str(place)]!r:.200}, which is no folder. A relative path starts at "
                    "this file's folder, and a model on the hub is written OWNER/NAME@REVISION."
                )
            checkpoint = Checkpoint(
                variant=row["variant"],
                seed=counts["seed"],
                step=counts.get("step", counts.get("tokens", NO_STEP)),
                location=location,
                tokens=counts.get("tokens"),
                settings=tuple((column, row[column]) for column in setting_columns),
            )
            checkpoints.append(checkpoint)
    return checkpoints


def _location(text: str, start: Path) -> str | None:
    path = Path(text).expanduser()
    if text and (start / path).is_dir():
        return str((start / path).absolute())
    on_hub = ON_HUB.fullmatch(text)
    is_on_hub = on_hub and not on_hub["file"] and not (start / path.parts[0]).exists()
    return text if is_on_hub else None
