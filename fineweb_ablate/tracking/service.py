"""wandb itself, and a record of what it has been sent."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fineweb_ablate.experiment.settings import TrackerConfig
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.tracking.messages import AXIS, Identity, Status


class Unreachable(Exception):
    """A missing key, a refusal or an outage."""


class Service:
    def __init__(self, config: TrackerConfig, workdir: Path, status: Status) -> None:
        self.config, self.status, self.root = config, status, Path(os.environ.get("WANDB_DIR") or workdir)
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        # It would warn of each row that it already has.
        os.environ.setdefault("WANDB_SHOW_WARNINGS", "false")
        # Tables wait here for `wandb sync`, which may run on another node.
        os.environ.setdefault("WANDB_DATA_DIR", str(self.root / "wandb"))
        import wandb

        defaults = wandb.setup().settings
        self.mode = "offline" if status.is_unreachable else config.mode or defaults.mode
        self.base_url = defaults.base_url
        self.entity = config.entity or defaults.entity

    @property
    def is_online(self) -> bool:
        return self.mode in ("online", "run")

    @contextmanager
    def reaching(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # wandb has no common error type.
            if not self.is_online:
                raise
            raise Unreachable(_first_line(error)) from error

    def open(self, identity: Identity) -> Any:
        import wandb

        seconds = self.config.timeout_seconds
        settings = wandb.Settings(
            init_timeout=seconds,
            finish_timeout=seconds,
            finish_timeout_raises=True,
            # All of these would describe this process, not the training.
            x_disable_stats=True,
            x_disable_meta=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
            disable_git=True,
            console="off",
        )
        run = wandb.init(
            **identity.model_dump(),
            project=self.config.project,
            entity=self.entity,
            dir=self.root,
            mode=self.mode,  # type: ignore[arg-type]
            resume="allow" if self.is_online else None,
            reinit="create_new",
            settings=settings,
        )
        run.define_metric(AXIS)
        for section in ("train", "eval", "tasks"):
            run.define_metric(f"{section}/*", step_metric=AXIS)
        return run

    def finish(self, run: Any, content: str, exit_code: int) -> None:
        """`content` identifies what the run now holds."""
        id_, folder = run.id, Path(run.dir).parent
        run.finish(exit_code)
        if self.mode in ("offline", "dryrun"):
            # The new folder holds the whole history. Syncing an older one after it would cut that short.
            for older in set(folder.parent.glob(f"offline-run-*-{id_}*")) - {folder}:
                shutil.rmtree(older)
            self._note(f"wandb runs are offline in {folder.parent}. `dashboard` sends them, and saves the view.")
        self._receipt(id_).parent.mkdir(parents=True, exist_ok=True)
        self._receipt(id_).write_text(content)

    def has(self, id_: str, content: str) -> bool:
        return self._receipt(id_).exists() and self._receipt(id_).read_text() == content

    def _receipt(self, id_: str) -> Path:
        return self.root / "wandb" / "sent" / key_of([self.mode, self.base_url, self.entity, self.config.project, id_])

    def save_view(self, entity: str, experiment: str, ids: list[str], metrics: list[str], tables: list[str]) -> None:
        if not self.is_online:
            return
        from fineweb_ablate.tracking.view import comparison_view

        try:
            name = re.sub(r"[^\w .-]", " ", experiment)
            url = comparison_view(entity, self.config.project, name, ids, metrics, tables).save().url
        except Exception as error:  # The runs are there, so this is no reason to go offline.
            self.status.problems.append(f"wandb did not save the comparison view ({_first_line(error)}).")
        else:
            self._note(f"The comparison view in wandb: {url}")

    def _note(self, text: str) -> None:
        if text not in self.status.notes:
            self.status.notes.append(text)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
