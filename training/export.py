"""Saving a model as a Hugging Face checkpoint."""

import shutil
from pathlib import Path

from safetensors import SafetensorError
from transformers import LlamaForCausalLM

from training import TrainingError
from training.step import whole


def export(llama: LlamaForCausalLM, tokenizer: Path, out: Path, rank: int = 0) -> None:
    """Every rank calls this, and the first writes. `AutoModelForCausalLM` and `AutoTokenizer` open the result."""
    gathered = ((name, whole(weight.detach())) for name, weight in llama.named_parameters())
    weights = {name: weight.cpu() for name, weight in gathered if rank == 0}
    if rank:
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
