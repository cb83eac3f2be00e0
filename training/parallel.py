"""Precision, recomputation, compilation and parallelism, applied to the model from outside."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from transformers import LlamaForCausalLM

from training.config import RuntimeConfig
from training.loss import fusable_chunk_loss
from training.model import NextTokenLoss
from training.world import World


def prepare(llama: LlamaForCausalLM, precision: str, runtime: RuntimeConfig, world: World) -> torch.nn.Module:
    """A module from rows of tokens to their summed loss. `llama` is changed in place, and keeps its weights' names."""
    model = NextTokenLoss(llama.train(), torch.float32 if precision == "fp32" else torch.bfloat16)
    blocks = llama.model.layers
    if precision == "pure_bf16":
        # Not the buffers: rotary frequencies need fp32.
        for weight in llama.parameters():
            weight.data = weight.data.bfloat16()
    if precision == "fp8":
        from torchao.float8 import Float8LinearConfig, convert_to_float8_training

        convert_to_float8_training(blocks, config=Float8LinearConfig(emulate=world.device.type == "cpu"))
    if runtime.compile is True or (runtime.compile == "auto" and world.device.type == "cuda"):
        # Blocks share one compiled graph. DDP already overlaps between blocks, so it need not cut them up.
        torch._dynamo.config.optimize_ddp = False
        for block in blocks:
            block.forward = torch.compile(block.forward, dynamic=False)
        model.chunk_loss = torch.compile(fusable_chunk_loss, dynamic=False)
    # Outside the compiled graph: attention sets a context variable, and a traced checkpoint then falls back to eager.
    if runtime.activation_checkpointing:
        for block in blocks:
            block.forward = partial(checkpoint, block.forward, use_reentrant=False, preserve_rng_state=False)

    if world.ranks == 1:
        return model.to(world.device)
    if runtime.parallelism == "ddp":
        return DistributedDataParallel(model.to(world.device), gradient_as_bucket_view=True, broadcast_buffers=False)
    shape = (world.ranks // world.ranks_per_node, world.ranks_per_node)
    mesh = init_device_mesh(world.device.type, shape, mesh_dim_names=("replicate", "shard"))
    policy = MixedPrecisionPolicy(param_dtype=model.dtype, reduce_dtype=torch.float32)
    # The root's group holds the embedding and the output layer, which keeps them tied.
    for module in (*blocks, model):
        fully_shard(module, mesh=mesh if shape[0] > 1 else mesh["shard"], mp_policy=policy)
    return model


@contextmanager
def accumulating(model: torch.nn.Module, is_last: bool) -> Iterator[None]:
    """Replicas exchange gradients only after a step's last micro-batch. Shards do after each, to stay small."""
    if isinstance(model, FSDPModule):
        model.set_requires_all_reduce(is_last)
    with model.no_sync() if isinstance(model, DistributedDataParallel) and not is_last else nullcontext():
        yield
