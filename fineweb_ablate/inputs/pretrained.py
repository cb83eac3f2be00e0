"""Models and tokenizers that the user names: a folder, or a repository on the hub."""

from pathlib import Path
from typing import NamedTuple

from fineweb_ablate.errors import UserError
from fineweb_ablate.inputs.digests import file_digests
from fineweb_ablate.inputs.network import require_network
from fineweb_ablate.store.tasks import modified_times
from training.config import ModelConfig

SHAPE = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "mlp_width": "intermediate_size",
    "vocab_size": "vocab_size",
}


class Pretrained(NamedTuple):
    location: str
    revision: str
    identity: str | dict[str, str]
    files: dict[Path, int]


def find_model(key: str, name: str, store: Path, file_on_hub: str = "config.json") -> Pretrained:
    """A folder is known by its files' content, and a repository by its commit."""
    folder = Path(name).expanduser().absolute()
    if not folder.is_dir():
        revision = _hub_commit(key, name, file_on_hub)
        return Pretrained(name, revision, f"{name}@{revision}", {})
    files = sorted(path for path in folder.iterdir() if path.is_file())
    digests = dict(zip((file.name for file in files), file_digests(files, store), strict=True))
    return Pretrained(str(folder), "main", digests, modified_times(files))


def fetch_model(model: Pretrained) -> None:
    """Loading it downloads just the files that it needs, and shows that they are whole."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    try:
        AutoTokenizer.from_pretrained(model.location, revision=model.revision, trust_remote_code=False)
        AutoModelForCausalLM.from_pretrained(model.location, revision=model.revision, trust_remote_code=False)
    except Exception as error:  # Each file format has its own error types.
        raise UserError(f"Cannot load {model.location}: {error}") from error


def check_start(start: Pretrained, model: ModelConfig, tokenizer: Path) -> None:
    """Weights for other token ids would train without complaint, and mean nothing."""
    from transformers import AutoConfig, AutoTokenizer

    try:
        config = AutoConfig.from_pretrained(start.location, revision=start.revision, trust_remote_code=False)
        theirs = AutoTokenizer.from_pretrained(start.location, revision=start.revision, trust_remote_code=False)
    except Exception as error:  # Each file format has its own error types.
        raise UserError(f"scale.start_from: cannot load {start.location}: {error}") from error
    if config.model_type != "llama":
        raise UserError(f"scale.start_from: {start.location} is a {config.model_type} model, not a Llama.")
    shape = {ours: getattr(config, name) for ours, name in SHAPE.items()}
    if settings := [f"scale.model.{key}={value}" for key, value in shape.items() if getattr(model, key) != value]:
        raise UserError(f"scale.start_from: {start.location} has another shape. Set {' '.join(settings)}")
    if model.sequence_length > (longest := config.max_position_embeddings):
        raise UserError(f"scale.start_from: {start.location} takes a scale.model.sequence_length of up to {longest}.")
    if theirs.get_vocab() != AutoTokenizer.from_pretrained(tokenizer).get_vocab():
        raise UserError(f"scale.start_from: {start.location} has another tokenizer. Name it as scale.tokenizer too.")


def _hub_commit(key: str, name: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        # The hub's cache keeps each file in a folder named for its commit.
        return Path(hf_hub_download(name, file)).parent.name
    except Exception as error:  # The hub's client has no common error type.
        require_network(f"{name} ({key})")
        reason = str(error).strip().splitlines()[0]
        raise UserError(f"{key}: {name} is neither a folder nor a model on the hub ({reason})") from error
