"""wandb's client, and receipts for what it has been sent.

`wandb/sent/KEY` holds the key of one run's content, as it was last sent to one server and project.
`wandb/ids/KEY` holds the id that one run has there, if its earlier ids were deleted: ID-2, then ID-3 and so on.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fineweb_ablate.experiment.settings import TrackerConfig
from fineweb_ablate.store.files import write_whole
from fineweb_ablate.store.keys import key_of
from fineweb_ablate.text import first_line_of
from fineweb_ablate.tracking.messages import AXIS, Identity, Status

# From the server's refusal of a deleted run's id. With status 410 that comes at once. With 409, the client tries again
# until its time is out, and then quotes it.
DELETED = "was previously created and deleted"
MOST_IDS_TRIED = 20


class Unreachable(Exception):
    """A missing key, a refusal or an outage."""


class Service:
    """Opens and finishes runs, online or offline. What the user should know goes into `status`.

    Runs go by their identities' ids here, whatever ids they have on the server. `on_progress` shows that it is alive.
    """

    def __init__(self, config: TrackerConfig, workdir: Path, status: Status, on_progress: Callable[[], None]) -> None:
        self._on_progress = on_progress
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
            raise Unreachable(first_line_of(error)) from error

    def open(self, identity: Identity) -> Any:
        """Start the wandb run, or go on with it if the server has it. One that was deleted there gets a new id."""
        for _ in range(MOST_IDS_TRIED):
            try:
                return self._open(identity.model_copy(update={"id": self.id_on_server(identity.id)}))
            except Exception as error:  # wandb has no common error type.
                if DELETED not in str(error):
                    raise
            self._give_next_id(identity.id)
            self._note(f"The run {identity.name} was deleted in wandb, and is sent again under a new id.")
            self._on_progress()
        raise Unreachable(f"it refuses {MOST_IDS_TRIED} ids of {identity.name} as deleted")

    def id_on_server(self, run_id: str) -> str:
        file = self._id_file(run_id)
        return file.read_text() if file.exists() else run_id

    def _give_next_id(self, run_id: str) -> None:
        """Ids are counted and not drawn, so that another workdir finds the same new run, and makes no second one."""
        number = int(self.id_on_server(run_id).removeprefix(run_id).removeprefix("-") or 1)
        write_whole(self._id_file(run_id), f"{run_id}-{number + 1}".encode())

    def _open(self, identity: Identity) -> Any:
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

    def finish(self, run: Any, run_id: str, content_key: str, exit_code: int) -> None:
        """Finish the run, and keep a receipt for what it now holds."""
        folder = Path(run.dir).parent
        run.finish(exit_code)
        if self.mode in ("offline", "dryrun"):
            # The new folder holds the whole history. Syncing an older one after it would cut that short.
            for older_folder in set(folder.parent.glob(f"offline-run-*-{run_id}*")) - {folder}:
                shutil.rmtree(older_folder)
            self._note(f"wandb runs are offline in {folder.parent}. `dashboard` sends them, and saves the view.")
        write_whole(self._receipt(run_id), content_key.encode())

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
                run_ids=list(map(self.id_on_server, run_ids)),
                metrics=metrics,
                tables=tables,
            )
            url = view.save().url
        except Exception as error:  # The runs are there, so this is no reason to go offline.
            self.status.problems.append(f"wandb did not save the comparison view ({first_line_of(error)}).")
        else:
            self._note(f"The comparison view in wandb: {url}")

    def _receipt(self, run_id: str) -> Path:
        destination = [self.mode, self.base_url, self.entity, self.config.project]
        return self.root / "wandb" / "sent" / key_of([*destination, self.id_on_server(run_id)])

    def _id_file(self, run_id: str) -> Path:
        # Offline runs take the new id too, since they are bound for the same server.
        return self.root / "wandb" / "ids" / key_of([self.base_url, self.entity, self.config.project, run_id])

    def _note(self, text: str) -> None:
        if text not in self.status.notes:
            self.status.notes.append(text)
