"""Loads a checkpoint for scoring, and refuses one whose scores would mean nothing.

transformers only warns where it leaves weights random or drops some, and it loads an encoder such as BERT as if it
were a causal language model.
"""

from collections.abc import Mapping
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, PretrainedConfig, PreTrainedModel
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES

from eval import EvalError

# What a wrapper adds to the names of a model's weights, when the wrapper is saved in place of the model.
WRAPPERS = {"_orig_mod": "torch.compile", "module": "DistributedDataParallel"}
# Rounding may move a causal model's logits by this share of the largest, as when experts get other batches.
ROUNDING = 1e-3


def load_language_model(checkpoint: str, revision: str, device: str) -> PreTrainedModel:
    """The checkpoint's causal model or encoder-decoder in fp32, with every weight from its files."""
    config = AutoConfig.from_pretrained(checkpoint, revision=revision, trust_remote_code=False)
    if not is_encoder_decoder(config):
        _check_architecture(config)
    model_class = AutoModelForSeq2SeqLM if is_encoder_decoder(config) else AutoModelForCausalLM
    loaded: Any = model_class.from_pretrained(
        checkpoint,
        revision=revision,
        trust_remote_code=False,
        dtype=torch.float32,
        device_map={"": device},
        # Reported below, by name.
        ignore_mismatched_sizes=True,
        output_loading_info=True,
    )
    model, loading_info = loaded
    _check_weights(model, loading_info)
    if not is_encoder_decoder(config):
        _check_sees_no_later_token(model)

    output_layer = model.get_output_embeddings()
    if output_layer is not None and output_layer.weight is not model.get_input_embeddings().weight:
        # The files hold a separate output layer. If the config says otherwise, HFLM would overwrite that layer.
        model.config.tie_word_embeddings = False
    return model


def is_encoder_decoder(config: PretrainedConfig) -> bool:
    return bool(getattr(config, "is_encoder_decoder", False))


def _not_causal(reason: str) -> EvalError:
    return EvalError(f"it is not a causal language model: {reason}. Only next-token predictions can be scored.")


def _check_architecture(config: PretrainedConfig) -> None:
    kind = config.model_type
    # BERT's family is causal only with `is_decoder`, which XLM calls `causal`.
    is_decoder = getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    if kind in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not is_decoder:
        raise _not_causal(f"{kind} is an encoder, which sees the tokens that it should predict")
    if kind not in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise _not_causal(f"transformers has no causal form of {kind}")


@torch.inference_mode()
def _check_sees_no_later_token(model: Any) -> None:
    """Catch what the architecture does not tell, such as a decoder that is set to attend both ways."""
    # The ends of a vocabulary hold padding and unused tokens.
    token = len(model.get_input_embeddings().weight) // 2

    def first_logits(next_token: int) -> torch.Tensor:
        return model(input_ids=torch.tensor([[token, next_token]], device=model.device)).logits[0, 0]

    logits = first_logits(token - 1)
    change = first_logits(token + 1) - logits
    if change.abs().max() > ROUNDING * logits.abs().max():
        raise _not_causal("its predictions depend on later tokens")


def _check_weights(model: PreTrainedModel, loading_info: Mapping[str, Any]) -> None:
    """Require that the files give the model all its weights, and that it drops none of theirs."""
    missing = sorted(loading_info["missing_keys"])
    unused = sorted(loading_info["unexpected_keys"])
    if missing:
        raise EvalError(f"it lacks weights, such as {missing[0]}, which would be random.{_naming_hint(unused)}")
    if loading_info["mismatched_keys"]:
        name, saved_shape, expected_shape = min(loading_info["mismatched_keys"])
        raise EvalError(f"{name} has the shape {list(saved_shape)}, and config.json gives it {list(expected_shape)}.")
    dropped = [name for name in unused if _is_part_of(model, name)]
    if dropped:
        raise EvalError(f"its config.json has no place for some of its weights, such as {dropped[0]}.")


def _naming_hint(unused: list[str]) -> str:
    """Say why the files' weights were not recognised, if they have any such."""
    for name in unused:
        for part in name.split("."):
            if part in WRAPPERS:
                return (
                    f" It has names such as {name}, as saved through {WRAPPERS[part]}."
                    f" Save the model inside that wrapper, or remove '{part}.' from the names."
                )
    return f" It has other names, such as {unused[0]}." if unused else ""


def _is_part_of(model: PreTrainedModel, saved_name: str) -> bool:
    """Whether a saved tensor that the model did not load takes part in predicting tokens.

    A further block does, and so does the bias of a layer that was built without one. Another task's head does not,
    nor does an attention mask that an old version of transformers saved.
    """
    prefix = f"{model.base_model_prefix}."
    layer, _, tensor = saved_name.removeprefix(prefix).rpartition(".")
    if tensor == "weight":
        return layer.partition(".")[0] in dict(model.base_model.named_children())
    return any(name.removeprefix(prefix) == f"{layer}.weight" for name in model.state_dict())
