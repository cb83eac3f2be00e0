"""transformers' Llama, shaped and initialised as in the FineWeb ablations."""

import math

import torch
from transformers import LlamaConfig, LlamaForCausalLM

from training.config import ModelConfig

INITIAL_STD = 0.02


def build_model(config: ModelConfig, end_of_text: int, seed: int) -> LlamaForCausalLM:
    """The weights depend on the seed alone, so runs of different variants start alike."""
    torch.manual_seed(seed)
    model = LlamaForCausalLM(
        LlamaConfig(
            vocab_size=config.vocab_size,
            hidden_size=config.width,
            intermediate_size=config.mlp_width,
            num_hidden_layers=config.layers,
            num_attention_heads=config.heads,
            num_key_value_heads=config.heads,
            max_position_embeddings=config.sequence_length,
            rms_norm_eps=1e-5,
            rope_parameters={"rope_type": "default", "rope_theta": 10_000.0},
            initializer_range=INITIAL_STD,
            tie_word_embeddings=True,
            bos_token_id=end_of_text,
            eos_token_id=end_of_text,
        )
    )
    # As in nanotron, the projections that write to the residual stream start smaller in a deeper model.
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith(("o_proj.weight", "down_proj.weight")):
                weight.div_(math.sqrt(2 * config.layers))
    return model
