"""LoRA through peft, on every linear layer of the LM but its head."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from qspt.slm.settings import LoraSettings

ADAPTER = "adapter_model.safetensors"
_IN_NETWORK = re.compile(r"lm\.(.*\.lora_[AB])\.default\.weight")
_IN_FILE = re.compile(r"base_model\.model\.(.*\.lora_[AB])\.weight")


def add_lora(lm: Any, settings: LoraSettings, adapter: Mapping[str, Tensor] | None = None) -> None:
    """This freezes the LM's own weights. peft's config is never read from a file, which can name code."""
    from peft import LoraConfig, inject_adapter_in_model

    config = LoraConfig(r=settings.rank, lora_alpha=settings.alpha, target_modules="all-linear")
    inject_adapter_in_model(config, lm)
    if adapter is not None:
        state = {_IN_FILE.sub(r"\1.default.weight", name): weight for name, weight in adapter.items()}
        if state.keys() != {name for name in lm.state_dict() if ".lora_" in name}:
            raise ValueError(f"{ADAPTER} is not for this LM's layers")
        lm.load_state_dict(lm.state_dict() | state)


def merge_lora(lm: Any) -> None:
    from peft.tuners.lora import LoraLayer

    for name, layer in list(lm.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            lm.set_submodule(name, layer.get_base_layer())
    del lm.peft_config


def save_adapter_config(lm: Any, folder: Path) -> None:
    lm.peft_config["default"].save_pretrained(folder)


def split_adapter(weights: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The weights under the names that they have without LoRA, and the adapter under peft's names."""
    plain, adapter = {}, {}
    for name, weight in weights.items():
        if found := _IN_NETWORK.fullmatch(name):
            adapter[f"base_model.model.{found[1]}.weight"] = weight
        else:
            plain[name.replace(".base_layer.", ".")] = weight
    return plain, adapter
