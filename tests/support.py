"""Helpers that several test files share."""

import gzip
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from in_process import run_command

COMMAND = str(Path(sys.executable).with_name("fineweb-ablate"))
# The real stages, at a size where a run takes a moment.
MICRO = [
    "scale.model.layers=1",
    "scale.model.width=16",
    "scale.model.vocab_size=512",
    "scale.model.sequence_length=32",
    "scale.train.steps=20",
    "scale.train.warmup_steps=2",
    "scale.train.checkpoint_every=5",
    "eval.data=packaged",
    "eval.tasks=[arc_easy,piqa]",
    "eval.limit=4",
    "executor.workers=2",
    "executor.device=cpu",
]
RUN = ["--config-dir", "conf", "experiment=mine", "source=jsonl", "source.path=crawl", *MICRO]
EXPERIMENT = """\
baseline: raw
seeds: [1, 2]
variants:
  raw:
  "<i>no spam</i> $x$ [red]": {steps: [top_2gram]}
  same: {steps: [words], rules: {words: {min: 0}}}
"""
LONG_RUN = [
    *RUN,
    *("variant=raw", "seed=1", "scale.train.steps=400", "scale.train.checkpoint_every=400"),
    "experiment.allow_repeats=true",
]
# A signal that misbehaves on a file's documents while the folder holds a file such as "fail b" or "hang a".
MISHAPS = """\
import os, signal, time
from pathlib import Path

def measure(text, id):
    if Path(f"die {id[0]}").exists():
        Path(f"die {id[0]}").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    if Path(f"fail {id[0]}").exists():
        raise ValueError("this shard is cursed")
    while Path(f"hang {id[0]}").exists():
        Path(f"hanging {os.getpid()}").touch()
        time.sleep(0.05)
    return len(text)
"""
OWN_RECIPE = "steps: [mine]\nrules: {mine: {signal: 'mine.py:measure', min: 100}}"
OWN = ["--config-dir", "conf", "variant=own", "source=jsonl", "source.path=crawl"]
FILTERED = "<i>no spam</i> $x$ [red]"
# What researchers keep in their own folder, under the names of our packages.
SHADOWING_FILES = {
    **dict.fromkeys(["eval.py", "training/__init__.py", "conf/__init__.py"], "raise SystemExit('Wrong module')"),
    "conf/config.yaml": "unrelated: true",
}


def require(condition, reason):
    """Skip, except in CI, where a test must not go missing unseen."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def ablate(*arguments, cwd, status=0, command=None, env=None, in_own_process=False):
    """Run `fineweb-ablate ARGUMENTS`, check its exit status, and return its `stdout` and `stderr`.

    It runs in this process, unless it needs another program or environment, or is called from a thread.
    """
    arguments = [str(argument) for argument in arguments]
    if in_own_process or command or env or threading.current_thread() is not threading.main_thread():
        program = command or [COMMAND]
        process = subprocess.run([*program, *arguments], cwd=cwd, env=env, capture_output=True, text=True)
    else:
        process = run_command(arguments, cwd)
    assert process.returncode == status, process.stderr
    assert "Traceback" not in process.stderr
    return process


def ablate_json(*arguments, **options):
    return json.loads(ablate(*arguments, "json=true", **options).stdout)


def compose(*overrides, **options):
    from fineweb_ablate.config.compose import compose
    from fineweb_ablate.store.command_line import CommandLine

    return compose(CommandLine(overrides, **options))[0][0].experiment


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time"
        time.sleep(0.05)
    return found


def results(output):
    return {key: output[key] for key in ("verdicts", "scores", "runs")}


def stages(labels):
    return {label.split()[0] for label in labels}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content, "utf-8")


def jsonl(texts, prefix="doc"):
    rows = ({"id": f"{prefix}{n}", "url": f"https://site.example/{prefix}{n}", "text": t} for n, t in enumerate(texts))
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def read_jsonl_gz(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def write_documents(path, texts, ids=None, dumps=None):
    from data_pipeline.tables import DOCUMENTS, write_rows

    ids, dumps = ids or [f"doc{n}" for n in range(len(texts))], dumps or [""] * len(texts)
    rows = (
        {"id": id_, "dump": dump, "text": text, "sample_key": id_}
        for id_, dump, text in zip(ids, dumps, texts, strict=True)
    )
    write_rows(path, DOCUMENTS, rows)
    return path


def write_kept(path, kept):
    import numpy as np

    from data_pipeline.masks import KEPT
    from data_pipeline.tables import write_columns

    write_columns(path, dropped_by=np.where(kept, KEPT, 0))
    return path


def read_export(folder):
    import pandas as pd

    return pd.read_parquet(sorted(folder.glob("*.parquet")))
