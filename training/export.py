"""Saving a model as a Hugging Face checkpoint."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor
from transformers import LlamaForCausalLM

from training import TrainingError
from training.optimizer_state import OPTIMIZER_FILE
from training.parallel import unsharded


def export(
    llama: LlamaForCausalLM,
    tokenizer: Path,
    out: Path,
    rank: int = 0,
    optimizer_state: Mapping[str, Tensor] | None = None,
) -> None:
    """Write the folder `out`, which `AutoModelForCausalLM` and `AutoTokenizer` open. It is whole or absent.

    Every rank calls this, to give its shard of each weight. Only the first one writes.
    """
    weights = _gather(dict(llama.named_parameters()), rank)
    whole_state = _gather(optimizer_state or {}, rank)
    if rank != 0:
        return

    partial = out.with_suffix(".partial")
    try:
        llama.save_pretrained(partial, state_dict=weights)
        if whole_state:
            save_file(whole_state, partial / OPTIMIZER_FILE)
        for file in tokenizer.glob("tokenizer*.json"):
            shutil.copyfile(file, partial / file.name)
        shutil.rmtree(out, ignore_errors=True)
        partial.rename(out)
    except (OSError, SafetensorError) as error:
        raise TrainingError(f"Cannot write {out}: {error}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _gather(tensors: Mapping[str, Tensor], rank: int) -> dict[str, Tensor]:
    """The whole tensors in the first rank's host memory. The other ranks get none."""
    gathered = {}
    for name, tensor in tensors.items():
        whole = unsharded(tensor.detach())
        if rank == 0:
            gathered[name] = whole.cpu()
    return gathered
