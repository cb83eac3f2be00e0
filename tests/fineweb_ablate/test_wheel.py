import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import MICRO, SHADOWING_FILES, ablate_json, write_files


@pytest.mark.wheel
def test_a_wheel_runs_the_demo_beside_the_users_own_modules(tmp_path):
    site = tmp_path / "site"
    folder = tmp_path / "research"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", site]
    subprocess.run([*pip, Path(__file__).parents[2]], check=True)
    write_files(folder, SHADOWING_FILES)
    # The wheel's packages come before the checkout's, and its dependencies are this environment's.
    environment = os.environ | {"PYTHONPATH": str(site)}
    settings = [setting for setting in MICRO if not setting.startswith("eval.tasks")]
    output = ablate_json(
        "run", "experiment=demo", *settings, cwd=folder, command=[site / "bin/fineweb-ablate"], env=environment
    )
    assert output["verdicts"].keys() == {"whole_page", "base", "fineweb"}
    assert {row["seeds"] for row in output["verdicts"].values()} == {3}
    assert "This crawl is simulated" in Path(output["report"]).read_text("utf-8")
