"""The text LM under a speech LM: pretrained, at a pretrained shape with random weights, or from scratch."""

import inspect
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from qspt.core.errors import InputError, loading
from qspt.core.hub import load_pretrained, model_file
from qspt.slm.lora import add_lora
from qspt.slm.settings import SCRATCH, ScratchSettings, TrainSettings
from qspt.slm.tokenizer import TextTokenizer, load_tokenizer, train_tokenizer

_QWEN3_5 = {
    "model_type": "qwen3_5_text",
    "vocab_size": 248_320,
    "tie_word_embeddings": True,
    "max_position_embeddings": 262_144,
    "head_dim": 256,
    "linear_num_key_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
    },
}
# `--random-init` builds these without any of their files.
SHAPES: dict[str, dict[str, Any]] = {
    "Qwen/Qwen3.5-4B": {
        **_QWEN3_5,
        "hidden_size": 2560,
        "intermediate_size": 9216,
        "num_hidden_layers": 32,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "linear_num_value_heads": 32,
    },
    "Qwen/Qwen3.5-0.8B": {
        **_QWEN3_5,
        "hidden_size": 1024,
        "intermediate_size": 3584,
        "num_hidden_layers": 24,
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "linear_num_value_heads": 16,
    },
}


def build_backbone(
    settings: TrainSettings, texts: Iterable[str], random_init: bool, dtype: torch.dtype = torch.float32
) -> tuple[Any, TextTokenizer]:
    """A causal LM and its tokenizer. That is trained on `texts` unless the LM is pretrained."""
    with loading("LM", settings.lm, "lm=NAME"):
        if settings.lm == SCRATCH:
            tokenizer = train_tokenizer(texts, settings.scratch.vocab_size)
            lm = lm_from_config(_scratch_config(settings.scratch, tokenizer), dtype)
        elif random_init:
            config = published_shape(settings.lm)
            tokenizer = train_tokenizer(texts, config.get_text_config().vocab_size)
            lm = lm_from_config(config, dtype)
        else:
            from transformers import AutoModelForCausalLM

            lm = load_pretrained(AutoModelForCausalLM, settings.lm, dtype=dtype)
            tokenizer = load_tokenizer(settings.lm)
        _check(lm, tokenizer)
        if settings.lora:
            add_lora(lm, settings.lora)
        if settings.recompute:
            _recompute_activations(lm)
    return lm, tokenizer


def _recompute_activations(lm: Any) -> None:
    if not lm.supports_gradient_checkpointing:
        raise InputError(f"{type(lm).__name__} can't recompute its activations. Set recompute=false.")
    getattr(lm, "activation_checkpointing_enable", lm.gradient_checkpointing_enable)()  # Its name until 5.27.


def published_shape(name: str) -> Any:
    """The config of a pretrained LM. For one outside `SHAPES`, its config.json is the only file read."""
    from transformers import AutoConfig

    if name in SHAPES:
        return AutoConfig.for_model(**SHAPES[name])
    return read_lm_config(model_file(name, "config.json"))


def read_lm_config(path: Path) -> Any:
    from transformers import AutoConfig

    return AutoConfig.from_pretrained(path, trust_remote_code=False)


def lm_from_config(config: Any, dtype: torch.dtype = torch.float32) -> Any:
    from transformers import AutoModelForCausalLM

    # A config may name a hub kernel as its attention, which would be code from a checkpoint.
    return AutoModelForCausalLM.from_config(
        config, dtype=dtype, trust_remote_code=False, attn_implementation=None
    )


def _scratch_config(shape: ScratchSettings, tokenizer: TextTokenizer) -> Any:
    from transformers import LlamaConfig

    return LlamaConfig(
        vocab_size=tokenizer.size,
        hidden_size=shape.width,
        intermediate_size=shape.mlp_width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        max_position_embeddings=32_768,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=tokenizer.end,
    )


def cache_name(lm: Any) -> str:
    """What this LM calls its cache. That varies with transformers' version, and a wrong name is ignored."""
    arguments = inspect.signature(lm.forward).parameters
    for name in ("cache", "past_key_values", "cache_params"):
        if name in arguments:
            return name
    raise ValueError(f"{type(lm).__name__} has no cache to generate with")


def _check(lm: Any, tokenizer: TextTokenizer) -> None:
    if not getattr(lm.config, "is_decoder", True) and hasattr(lm.config, "type_vocab_size"):
        raise ValueError("it is an encoder, which would see the tokens that it must predict")
    cache_name(lm)
    if tokenizer.size > (rows := lm.get_input_embeddings().num_embeddings):
        raise ValueError(f"its vocabulary of {rows} is too small for a tokenizer of {tokenizer.size}")
