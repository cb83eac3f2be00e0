"""The tasks for what checkpoints are scored on: the benchmarks' items, their index, and the held-out corpus."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from data_pipeline.sources.files import has_name_of
from eval.benchmarks import HELD_OUT, STOCK_PREFIX, TASK_FILES, TASKS, find_task_file
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.settings import Config
from fineweb_ablate.experiment.source import SourceConfig
from fineweb_ablate.graph.sources import extract_tasks
from fineweb_ablate.inputs.assets import ASSETS
from fineweb_ablate.inputs.digests import file_digests
from fineweb_ablate.stages import held_out
from fineweb_ablate.stages.benchmark import FILE_TEXTS, STOCK_TEXTS
from fineweb_ablate.stages.items import HELD_OUT_ITEMS, ITEMS, STOCK_ITEMS
from fineweb_ablate.stages.ngrams import NGRAMS
from fineweb_ablate.store.files import sha256
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.store.tasks import Stage, Task, library_versions, modified_times

EVERY_ITEM = 10**9


def item_tasks(config: Config, corpus: Task | None) -> dict[str, Task]:
    """The sampled items of each benchmark. The held-out corpus's come last."""
    limit = config.eval.limit
    tasks = {
        name: _paper_task(name, limit, config) if name in TASKS else _stock_task(STOCK_ITEMS, name, limit)
        for name in config.eval.all_tasks
    }
    if corpus:
        tasks[HELD_OUT] = Task(
            HELD_OUT_ITEMS, f"items {HELD_OUT}", inputs={"corpus": corpus}, settings={"limit": limit}
        )
    return tasks


def index_task(what: str, benchmarks: tuple[str, ...], ngram: int, limit: int | None, config: Config) -> Task:
    """The index of the benchmarks' runs of words. By default they are eval's, and all of their items count."""
    names = benchmarks or config.eval.all_tasks
    if not names:
        raise UserError(f"eval has no tasks, so rules.{what}.decontaminate must list the benchmarks.")
    texts = [_texts_task(name, limit or EVERY_ITEM, config) for name in names]
    return Task(NGRAMS, f"ngrams {what}", inputs={"benchmarks": texts}, settings={"ngram": ngram})


def corpus_task(setting: str | Mapping[str, str] | None, store: Path) -> Task | None:
    """The held-out corpus that `eval.held_out` names, if any. Several named ones are joined."""
    if isinstance(setting, str):
        return _one_corpus(setting, "held_out corpus", "eval.held_out", store)
    if not setting:
        return None
    names = sorted(setting)
    corpora = [_one_corpus(setting[name], f"held_out corpus {name}", f"eval.held_out.{name}", store) for name in names]
    return Task(held_out.JOINED, "held_out corpus", inputs={"corpora": corpora}, settings={"names": names})


def _one_corpus(setting: str, label: str, key: str, store: Path) -> Task:
    if setting == "packaged":
        return Task(held_out.PACKAGED, label, identity={"prose": ASSETS["olmo-eval.zip"].sha256})
    path = Path(setting).expanduser()
    if not path.is_file():
        raise UserError(f"{key} must be packaged, null, or a JSONL or Parquet file. There is no file {path}.")
    held_out.check_size(path.stat().st_size, key)
    source = SourceConfig("parquet" if path.suffix.lower() == ".parquet" else "jsonl", path=setting)
    extracts = [task for _, task in extract_tasks(source, extractor="", store=store).tasks]
    return Task(held_out.FROM_FILES, label, inputs={"documents": extracts}, context={"key": key})


def _texts_task(name: str, limit: int, config: Config) -> Task:
    """A benchmark's questions with their answers. It may also be a JSON Lines file."""
    if name in TASKS:
        return _paper_task(name, limit, config)
    if not has_name_of("jsonl", name):
        return _stock_task(STOCK_TEXTS, name, limit)
    file = Path(name).expanduser().absolute()
    if not file.is_file():
        raise UserError(f"There is no benchmark file {file}.")
    return Task(
        FILE_TEXTS,
        f"benchmark {name}",
        identity={"file": file_digests([file], config.store)[0]},
        context={"file": file},
        files=modified_times([file]),
    )


def _paper_task(name: str, limit: int, config: Config) -> Task:
    """The items of one of the FineWeb paper's benchmarks, under the prompts in eval/tasks/."""
    origin: str | Path = config.eval.data
    if origin == "hub":
        rows = "hub"
    elif origin == "packaged":
        rows = ASSETS["olmo-eval.zip"].sha256
    else:
        origin = find_task_file(Path(origin).expanduser().absolute(), name)
        (rows,) = file_digests([origin], config.store)
    return Task(
        ITEMS,
        _label(ITEMS, name, limit),
        settings={"task": name, "limit": limit, "pool_subjects": config.eval.pool_subjects},
        identity={"rows": rows, "prompts": _prompts_key()},
        context={"origin": origin},
        files=modified_times([origin]) if isinstance(origin, Path) else {},
    )


def _stock_task(stage: Stage, name: str, limit: int) -> Task:
    """The items of one of lm-eval's benchmarks, or of the user's task file for it."""
    path = Path(name.removeprefix(STOCK_PREFIX)).absolute()
    files = modified_times([path]) if path.is_file() else {}
    return Task(
        stage,
        _label(stage, name, limit),
        settings={"task": name, "limit": limit, "file": sha256(path) if files else None},
        identity={"libraries": library_versions("lm-eval")},
        files=files,
    )


def _label(stage: Stage, name: str, limit: int) -> str:
    return f"{stage.name} {name}{', all' if limit == EVERY_ITEM else ''}"


@cache
def _prompts_key() -> str:
    return key_of([sha256(path) for path in sorted(TASK_FILES.glob("*")) if path.is_file()])
