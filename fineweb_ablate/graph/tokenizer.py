"""The task that makes a scale's tokenizer."""

from pathlib import Path

from fineweb_ablate.experiment.scale import GPT2, ScaleConfig
from fineweb_ablate.inputs.assets import ASSETS
from fineweb_ablate.inputs.models import find_model
from fineweb_ablate.stages.tokenizer import COPY, CUT
from fineweb_ablate.store.tasks import Task, library_versions


def tokenizer_task(scale: ScaleConfig, store: Path) -> Task:
    libraries = library_versions("tokenizers")
    if scale.tokenizer == GPT2:
        identity = {"gpt2": ASSETS["gpt2-tokenizer.json"].sha256, "libraries": libraries}
        return Task(CUT, "tokenizer", settings={"vocab_size": scale.model.vocab_size}, identity=identity)
    tokenizer = find_model("scale.tokenizer", scale.tokenizer, store, file_on_hub="tokenizer_config.json")
    return Task(
        COPY,
        "tokenizer",
        identity={"files": tokenizer.identity, "libraries": libraries},
        context={"name": tokenizer.location, "revision": tokenizer.revision},
        files=tokenizer.files,
    )
