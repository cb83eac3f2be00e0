"""Composing from a program that uses Hydra itself."""

import os
import sys
from contextlib import suppress

import hydra
import pytest
from hydra import version
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
from omegaconf import OmegaConf
from support import compose, write_files

from fineweb_ablate.config.hydra_session import separate_hydra
from fineweb_ablate.errors import UserError

CALLERS_CONFIG = """
defaults: [_self_, override hydra/job_logging: none, override hydra/hydra_logging: none]
name: ${hydra:job.config_name}
tasks: ${tasks_for:me}
"""


def process_state():
    return (
        GlobalHydra.instance().hydra,
        HydraConfig.instance().cfg,
        JobRuntime().conf.get("name"),
        version.getbase(),
        OmegaConf.has_resolver("at_paper_scale"),
        os.getcwd(),  # noqa: PTH109
        dict(os.environ),
    )


@pytest.mark.parametrize("overrides", [["experiment=c4_rules"], ["no_such_key=1"]])
def test_a_script_under_hydra_main_composes_and_keeps_its_own_state(tmp_path, monkeypatch, overrides):
    write_files(tmp_path, {"conf/mine.yaml": CALLERS_CONFIG})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["script.py"])
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    seen = {}

    def script(config):
        seen["before"] = process_state()
        with suppress(UserError):
            seen["experiment"] = compose(*overrides).name
        seen["after"] = process_state()
        seen["resolved"] = (config.name, config.tasks, hydra.compose("mine").tasks)

    # This keeps the script's own state from the other tests.
    with separate_hydra():
        OmegaConf.clear_resolver("at_paper_scale")
        OmegaConf.register_new_resolver("tasks_for", lambda name: f"{name}'s", replace=True)
        hydra.main(str(tmp_path / "conf"), "mine", version_base="1.2")(script)()

    assert seen["after"] == seen["before"]
    assert seen["resolved"] == ("mine", "me's", "me's")
    assert seen.get("experiment") == ("c4_rules" if "experiment=c4_rules" in overrides else None)


def test_composing_leaves_hydra_unset_where_it_was():
    compose("variant=raw")
    assert not GlobalHydra.instance().is_initialized()
    assert not HydraConfig.initialized()
    assert not OmegaConf.has_resolver("at_paper_scale")
