"""Commands that only answer must not wait for libraries that they do not use. perf/start_up.py has their times."""

import os
import sys

import pytest
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.core_plugins.importlib_resources_config_source import ImportlibResourcesConfigSource
from hydra.types import RunMode
from omegaconf import OmegaConf
from support import RUN, ablate, write_files

from fineweb_ablate.config import PACKAGED
from fineweb_ablate.config.composer import PointComposer
from fineweb_ablate.config.hydra_session import CONFIG_NAME, hydra_for
from fineweb_ablate.config.packaged_source import HYDRAS_OWN, HydrasOwnConfigSource, PackagedConfigSource
from fineweb_ablate.store.command_line import CommandLine

# Each takes from a tenth of a second to several seconds.
FOR_WORK_ONLY = {
    *("torch", "transformers", "lm_eval", "datasets", "huggingface_hub.hf_api", "spacy", "trafilatura", "fasttext"),
    *("pandas", "scipy", "sklearn", "matplotlib", "wandb", "ray", "s3fs", "fineweb_ablate.workflow.order"),
}
FOR_ANY_COMMAND = {"hydra", "numpy", "pyarrow", "pydantic", "rich", "yaml"}
LIST_MODULES = """
import atexit, sys
from pathlib import Path
from fineweb_ablate.cli import main

atexit.register(lambda: Path("modules").write_text(" ".join(sys.modules)))
sys.exit(main())
"""
LIST_MODULES_OF_EACH_PROCESS = """
import atexit, sys
from pathlib import Path

atexit.register(lambda: Path(f"{Path(sys.argv[0]).name}.modules").write_text(" ".join(sys.modules)))
"""


def output_and_modules(*arguments, cwd):
    output = ablate(*arguments, cwd=cwd, command=[sys.executable, "-P", "-c", LIST_MODULES]).stdout
    return output, set((cwd / "modules").read_text().split())


@pytest.mark.parametrize("arguments", [["--help"], ["run", "--help"]])
def test_help_imports_no_library(tmp_path, arguments):
    output, modules = output_and_modules(*arguments, cwd=tmp_path)
    assert "usage:" in output and "fineweb_ablate.cli" in modules
    assert not modules & (FOR_WORK_ONLY | FOR_ANY_COMMAND)


def test_status_and_an_unchanged_report_import_nothing_that_computes_judges_or_draws(copy):
    ablate("report", *RUN, cwd=copy)
    for command, answer in {"status": "mine: done", "report": "Verdicts by"}.items():
        output, modules = output_and_modules(command, *RUN, cwd=copy)
        assert answer in output and modules >= FOR_ANY_COMMAND
        assert not modules & FOR_WORK_ONLY, command


def test_data_from_local_files_imports_no_more_than_it_needs_in_the_command_or_its_worker(shards):
    write_files(shards, {"site/sitecustomize.py": LIST_MODULES_OF_EACH_PROCESS})
    import_path = os.pathsep.join([str(shards / "site"), *filter(None, [os.environ.get("PYTHONPATH")])])
    settings = ["variant=minhash", "source=jsonl", "source.path=crawl", "executor.workers=1"]
    ablate(
        "data",
        *settings,
        cwd=shards,
        command=[sys.executable, "-P", "-c", LIST_MODULES],
        env=os.environ | {"PYTHONPATH": import_path},
    )
    command, worker = (set((shards / name).read_text().split()) for name in ("modules", "worker.py.modules"))
    assert "fineweb_ablate.stages.dedup" in command & worker
    assert not command & {*FOR_WORK_ONLY - {"fineweb_ablate.workflow.order"}, "fsspec", "requests"}
    assert not worker & {*FOR_WORK_ONLY, "fsspec", "requests", "hydra", "pydantic", "rich", "yaml"}


@pytest.mark.parametrize(
    ("ours", "hydras", "path", "folder"),
    [
        (PackagedConfigSource, FileConfigSource, str(PACKAGED), PACKAGED),
        (HydrasOwnConfigSource, ImportlibResourcesConfigSource, "pkg://hydra.conf", HYDRAS_OWN),
    ],
)
def test_the_quick_reader_of_packaged_files_gives_what_hydras_does(ours, hydras, path, folder):
    """They differ on a number such as 1e-3, which must therefore be written as 1.0e-3 in conf/."""

    def read(source, file):
        loaded = source("main", path).load_config(str(file.relative_to(folder)))
        return repr(OmegaConf.to_container(loaded.config)), loaded.header, loaded.path, loaded.provider

    files = list(folder.rglob("*.yaml"))
    assert files
    for file in files:
        assert read(ours, file) == read(hydras, file), file


def test_points_that_share_their_files_are_composed_as_hydra_composes_each():
    points = [
        ["++rules.words.min=20", "scale=screen", "+rules.mine={signal:words,max:9}", "~rules.pii"],
        # Nothing of the first may be left in it.
        ["scale=screen", "seed=2"],
        # A dictionary for a group's key is a value, and the later of two values wins.
        ["executor.workers=3", "executor={workers:5}", "scale=screen"],
        ["scale.train.steps=7", "scale=20m", "hydra.job.config.override_dirname.exclude_keys=[scale]"],
    ]
    with hydra_for(CommandLine(())) as hydra:
        whole = hydra.compose_config(CONFIG_NAME, ["seed=1,2", "hydra.job.name=mine"], RunMode.MULTIRUN)
        composer = PointComposer(hydra.config_loader, whole)
        for overrides in points:
            expected = hydra.config_loader.load_sweep_config(whole, overrides)
            assert repr(composer.compose(overrides)) == repr(expected)
