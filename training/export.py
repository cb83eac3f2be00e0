"""Saving a model as a Hugging Face checkpoint."""

import shutil
from pathlib import Path

from safetensors import SafetensorError
from transformers import LlamaForCausalLM

from training import TrainingError
from training.parallel import unsharded


def export(llama: LlamaForCausalLM, tokenizer: Path, out: Path, rank: int = 0) -> None:
    """Write the folder `out`, which `AutoModelForCausalLM` and `AutoTokenizer` open. It is whole or absent.

    Every rank calls this, to give its shard of each weight. Only the first one writes.
    """
    weights = {}
    for name, weight in llama.named_parameters():
        whole_weight = unsharded(weight.detach())
        if rank == 0:
            weights[name] = whole_weight.cpu()
    if rank != 0:
        return

    partial = out.with_suffix(".partial")
    try:
        llama.save_pretrained(partial, state_dict=weights)
        for file in tokenizer.glob("tokenizer*.json"):
            shutil.copyfile(file, partial / file.name)
        shutil.rmtree(out, ignore_errors=True)
        partial.rename(out)
    except (OSError, SafetensorError) as error:
        raise TrainingError(f"Cannot write {out}: {error}") from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)
