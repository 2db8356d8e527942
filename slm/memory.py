"""The memory that training is expected to take on each GPU, with and without DeepSpeed."""

from typing import Any

import torch
from torch import nn

from qspt.slm.batches import passes_needed
from qspt.slm.network import SpeechNetwork
from qspt.slm.settings import TrainSettings

# What a pass keeps for each position, as a multiple of the inputs and outputs of the LM's linear layers.
KEPT = {"compiled": 1.4, "eager": 2.2}
BUCKETS = 2 * 5e8  # Values. DeepSpeed gathers gradients in two buffers of its default size.
PADDING = 1.15  # The largest pass of a run, against the mean without padding.
USABLE = 0.97  # Of a card: the rest goes to CUDA and NCCL.
PLAIN, ZERO3, OFFLOAD = "plain", "zero3.yaml", "zero3-offload.yaml"


def activation_values(network: SpeechNetwork, positions: float, recompute: bool, compiled: bool) -> float:
    """For a pass over `positions`, of which up to half have text logits and their gradient."""
    config, head = network.lm.config.get_text_config(), network.lm.get_output_embeddings()
    matrices = (
        layer.weight
        for layer in network.lm.modules()
        if layer is not head and not isinstance(layer, nn.Embedding) and hasattr(layer, "weight")
    )
    kept = sum(sum(w.shape) for w in set(matrices) if w.ndim == 2) * KEPT["compiled" if compiled else "eager"]
    if recompute:
        kept = config.num_hidden_layers * config.hidden_size + kept / config.num_hidden_layers
    return positions * (kept + head.out_features)


def expected_bytes(
    network: SpeechNetwork, settings: TrainSettings, positions: float, processes: int
) -> dict[str, float]:
    """For each way to launch, the fastest first. `positions` are those of one pass."""
    sizes = [(weight.numel(), weight.requires_grad) for weight in network.parameters()]
    total, trained = sum(n for n, _ in sizes), sum(n for n, trains in sizes if trains)
    largest, value = max(n for n, _ in sizes), 2 if settings.precision == "bf16" else 4
    plain = trained * (value * min(processes, 2) + 8 + 4 * (value == 2))  # DDP keeps a second gradient.
    # ZeRO's share: a gradient, its float32 copy, a master weight and two moments.
    share, buffers = trained * (value + 16) / processes, value * min(BUCKETS, 2 * trained)
    states = {
        PLAIN: value * (total + largest) + plain,  # A tied table has two gradients until they are added.
        "zero1": value * (total + trained) + share + buffers,
        "zero2.yaml": value * total + share + buffers,
        ZERO3: value * (total / processes + 2 * largest) + share + buffers,
        OFFLOAD: value * 2 * largest + buffers,
    }
    return {
        name: state
        + value
        * activation_values(network, positions, settings.recompute, compiles(settings, "zero3" in name))
        for name, state in states.items()
    }


def compiles(settings: TrainSettings, sharded_weights: bool) -> bool:
    """Whether the layers are compiled on a GPU. ZeRO-3 gathers weights in hooks, which can't be."""
    return settings.loop.fast_kernels and not sharded_weights


def launch_name(plugin: Any) -> str:
    """The entry of `expected_bytes` for accelerate's DeepSpeed plugin, if there is one."""
    zero = plugin.deepspeed_config["zero_optimization"] if plugin else {}
    offloaded = zero.get("offload_optimizer", {}).get("device", "none") != "none"
    return [PLAIN, "zero1", "zero2.yaml", OFFLOAD if offloaded else ZERO3][zero.get("stage", 0)]


def memory_report(expected: dict[str, float], current: str, card: float | None) -> str:
    """`card` is the GPU's memory in bytes, if there is one."""
    listed = {name: size for name, size in expected.items() if name != "zero1" or name == current}
    figures = ", ".join(f"{name} {size / 1e9:.1f} GB" for name, size in listed.items())
    report = f"Expected memory per GPU: {figures}. This run is {current}."
    if card is None:
        return report
    fitting = [name for name, size in listed.items() if size <= USABLE * card]
    report += f" This card has {card / 1e9:.0f} GB, enough for: {', '.join(fitting) or 'none of them'}."
    if current not in fitting:
        report += " More GPUs, a lower micro_batch_size, recompute=true or the overlay lora would need less."
    return report


def report_for(accelerator: Any, network: SpeechNetwork, settings: TrainSettings, length: float) -> str:
    """For this launch. `length` is a sample's mean number of positions."""
    device, processes = accelerator.device, accelerator.num_processes
    passes = processes * passes_needed(settings.batch_size, settings.micro_batch_size, processes)
    expected = expected_bytes(network, settings, PADDING * length * settings.batch_size / passes, processes)
    card = torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None
    return memory_report(expected, launch_name(accelerator.state.deepspeed_plugin), card)
