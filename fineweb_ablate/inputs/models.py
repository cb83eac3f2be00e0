"""The classifiers, encoders and teachers that users name: an asset, a file, a folder, or a place on the hub."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from data_pipeline.models import Model, OnHub
from fineweb_ablate.errors import UserError
from fineweb_ablate.inputs.assets import ASSETS, fetch
from fineweb_ablate.inputs.digests import file_digests
from fineweb_ablate.inputs.listings import listed_once

ON_HUB = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>[^@]+))?(?:@(?P<revision>.+))?", re.ASCII)


def locate(name: object) -> Model:
    if not isinstance(name, str | Path):
        raise UserError(f"a model is named by a path or by its name on the hub, not {name!r}.")
    if str(name) in ASSETS:
        return Path(name)
    if (path := Path(name).expanduser()).exists():
        return path.absolute()
    if (match := ON_HUB.fullmatch(str(name))) and not Path(path.parts[0]).exists():
        return OnHub(match["repository"], match["file"], match["revision"] or "main")
    raise UserError(f"there is no file or folder {path.absolute()}. A model on the hub is written OWNER/NAME.")


def pinned(model: Model, store: Path) -> Model:
    """At the commit that this store first saw."""
    if isinstance(model, Path):
        return model
    return replace(model, revision=listed_once(store, _commit, {"model": model}, f"the model {model}"))


def files_of(model: Model) -> list[Path]:
    """The user's own, which may change."""
    if isinstance(model, OnHub) or str(model) in ASSETS:
        return []
    return sorted(path for path in model.iterdir() if path.is_file()) if model.is_dir() else [model]


def identity_of(model: Model, store: Path) -> Any:
    if isinstance(model, OnHub):
        return f"{model}@{pinned(model, store).revision}"  # type: ignore[union-attr]
    if str(model) in ASSETS:
        return ASSETS[str(model)].sha256
    digests = file_digests(files := files_of(model), store)
    return dict(zip((file.name for file in files), digests, strict=True)) if model.is_dir() else digests[0]


def fetched(model: Model) -> Model:
    return fetch(str(model)) if isinstance(model, Path) and str(model) in ASSETS else model


def _commit(model: OnHub) -> str | None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        url = hf_hub_url(model.repository, model.file or "config.json", revision=model.revision)
        return get_hf_file_metadata(url).commit_hash
    except Exception as error:  # The hub's client has no common error type.
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"The model {model} is no file or folder, and the hub does not give it ({reason})") from error
