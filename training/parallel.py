"""Precision, recomputation, compilation and parallelism, applied to the model from outside."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from transformers import LlamaForCausalLM

from training.config import RuntimeConfig
from training.loss import fusable_chunk_loss
from training.model import NextTokenLoss
from training.world import World


def prepare(llama: LlamaForCausalLM, precision: str, runtime: RuntimeConfig, world: World) -> torch.nn.Module:
    """Make the module that this rank trains, which maps rows of tokens to their summed loss.

    `llama` is changed in place, and its weights keep their names.
    """
    model = NextTokenLoss(llama.train(), dtype=torch.float32 if precision == "fp32" else torch.bfloat16)
    if precision == "pure_bf16":
        _cast_weights_to_bf16(llama)
    if precision == "fp8":
        _use_fp8(model, world.device)
    if runtime.compile is True or (runtime.compile == "auto" and world.device.type == "cuda"):
        _compile(model)
    # This must wrap the compiled graph: attention sets a context variable, so a traced checkpoint falls back to eager.
    if runtime.activation_checkpointing:
        _checkpoint_activations(model)

    if world.ranks == 1:
        return model.to(world.device)
    if runtime.parallelism == "ddp":
        return DistributedDataParallel(model.to(world.device), gradient_as_bucket_view=True, broadcast_buffers=False)
    _shard(model, world)
    return model


def _cast_weights_to_bf16(llama: LlamaForCausalLM) -> None:
    # Not the buffers: rotary frequencies need fp32.
    for weight in llama.parameters():
        weight.data = weight.data.bfloat16()


def _use_fp8(model: NextTokenLoss, device: torch.device) -> None:
    from torchao.float8 import Float8LinearConfig, convert_to_float8_training

    convert_to_float8_training(model.blocks, config=Float8LinearConfig(emulate=device.type == "cpu"))


def _compile(model: NextTokenLoss) -> None:
    # Blocks share one compiled graph. DDP already overlaps between blocks, so it need not cut them up.
    torch._dynamo.config.optimize_ddp = False
    for block in model.blocks:
        block.forward = torch.compile(block.forward, dynamic=False)
    model.chunk_loss = torch.compile(fusable_chunk_loss, dynamic=False)


def _checkpoint_activations(model: NextTokenLoss) -> None:
    for block in model.blocks:
        block.forward = partial(checkpoint, block.forward, use_reentrant=False, preserve_rng_state=False)


def _shard(model: NextTokenLoss, world: World) -> None:
    """Apply FSDP2: shard within a node, and replicate across nodes."""
    nodes = world.ranks // world.ranks_per_node
    mesh = init_device_mesh(world.device.type, (nodes, world.ranks_per_node), mesh_dim_names=("replicate", "shard"))
    if nodes == 1:
        mesh = mesh["shard"]
    policy = MixedPrecisionPolicy(param_dtype=model.dtype, reduce_dtype=torch.float32)
    # The root's group holds the embedding and the output layer, which keeps them tied.
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh, mp_policy=policy)


@contextmanager
def accumulating(model: torch.nn.Module, is_last: bool) -> Iterator[None]:
    """Wrap a micro-batch's passes, so that replicas exchange gradients only after a step's last micro-batch.

    Shards still exchange theirs after each micro-batch, so that no rank holds a whole gradient.
    """
    if isinstance(model, FSDPModule):
        model.set_requires_all_reduce(is_last)
    if isinstance(model, DistributedDataParallel) and not is_last:
        with model.no_sync():
            yield
    else:
        yield


def unsharded(tensor: torch.Tensor) -> torch.Tensor:
    """The whole of a tensor that FSDP may have sharded. Every rank must call this, since it may gather from all."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def sharded_like(example: torch.Tensor, whole: torch.Tensor) -> torch.Tensor:
    """This rank's part of a tensor that every rank has whole, cut as FSDP may have cut `example`."""
    if not isinstance(example, DTensor):
        return whole
    return distribute_tensor(whole, example.device_mesh, example.placements, src_data_rank=None)
