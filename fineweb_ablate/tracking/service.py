"""wandb's client, and receipts for what it has been sent.

`wandb/sent/KEY` holds the key of one run's content, as it was last sent to one server and project.
"""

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
    """Opens and finishes runs, online or offline. What the user should know goes into `status`."""

    def __init__(self, config: TrackerConfig, workdir: Path, status: Status) -> None:
        self.config = config
        self.status = status
        # wandb keeps its files in the folder `wandb` within this one.
        self.root = Path(os.environ.get("WANDB_DIR") or workdir)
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
        """While online, turn any error within the block into `Unreachable`."""
        try:
            yield
        except Exception as error:  # wandb has no common error type.
            if not self.is_online:
                raise
            raise Unreachable(_first_line(error)) from error

    def open(self, identity: Identity) -> Any:
        """Start the wandb run, or go on with it if the server has it."""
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

    def finish(self, run: Any, content_key: str, exit_code: int) -> None:
        """Finish the run, and keep a receipt for what it now holds."""
        run_id = run.id
        folder = Path(run.dir).parent
        run.finish(exit_code)
        if self.mode in ("offline", "dryrun"):
            # The new folder holds the whole history. Syncing an older one after it would cut that short.
            for older_folder in set(folder.parent.glob(f"offline-run-*-{run_id}*")) - {folder}:
                shutil.rmtree(older_folder)
            self._note(f"wandb runs are offline in {folder.parent}. `dashboard` sends them, and saves the view.")
        receipt = self._receipt(run_id)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.write_text(content_key)

    def has(self, run_id: str, content_key: str) -> bool:
        """Whether the run was last sent with just that content."""
        receipt = self._receipt(run_id)
        return receipt.exists() and receipt.read_text() == content_key

    def save_view(
        self, *, entity: str, experiment: str, run_ids: list[str], metrics: list[str], tables: list[str]
    ) -> None:
        """Save the view that compares these runs. Only a server can hold one."""
        if not self.is_online:
            return
        from fineweb_ablate.tracking.view import comparison_view

        try:
            view = comparison_view(
                entity=entity,
                project=self.config.project,
                name=re.sub(r"[^\w .-]", " ", experiment),
                run_ids=run_ids,
                metrics=metrics,
                tables=tables,
            )
            url = view.save().url
        except Exception as error:  # The runs are there, so this is no reason to go offline.
            self.status.problems.append(f"wandb did not save the comparison view ({_first_line(error)}).")
        else:
            self._note(f"The comparison view in wandb: {url}")

    def _receipt(self, run_id: str) -> Path:
        destination = [self.mode, self.base_url, self.entity, self.config.project]
        return self.root / "wandb" / "sent" / key_of([*destination, run_id])

    def _note(self, text: str) -> None:
        if text not in self.status.notes:
            self.status.notes.append(text)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
