"""An optimiser's state at the end of a run, for other runs to go on from.

It is the file optimizer.safetensors in the run's last export. It has a whole tensor for each weight and each thing that
the optimiser keeps for it, under a name such as `model.norm.weight/exp_avg`, so any number of ranks can read it.
"""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from training import TrainingError
from training.parallel import sharded_like

OPTIMIZER_FILE = "optimizer.safetensors"


def load_optimizer_state(state: Mapping[str, Tensor], checkpoint: str | None) -> None:
    """Fill an optimiser's live tensors from an exported checkpoint. Each rank reads its own part."""
    path = Path(checkpoint or "") / OPTIMIZER_FILE
    if not (checkpoint and path.is_file()):
        raise TrainingError(f"inherits_optimizer needs start_from to be a folder with {OPTIMIZER_FILE}.")
    try:
        with safe_open(path, framework="pt") as saved:
            if set(saved.keys()) != state.keys():
                raise TrainingError(f"{path} is from another optimizer or another model.")
            for name, tensor in state.items():
                tensor.copy_(sharded_like(tensor, saved.get_tensor(name).to(tensor.device)))
    except (OSError, SafetensorError) as error:
        raise TrainingError(f"Cannot load {path}: {error}") from error
