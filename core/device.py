"""Choosing a device, and starting accelerate on it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import torch
from torch.nn.attention import SDPBackend

from qspt.core.onednn import HAS_BFLOAT16
from qspt.core.run import recorded_settings

Precision = Literal["fp32", "bf16"]
DTYPES: dict[str, torch.dtype] = {"fp32": torch.float32, "bf16": torch.bfloat16}
# cuDNN's attention is left out: it takes longer to plan for each new length than to run.
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# The other processes wait while the first indexes a corpus or validates.
PATIENCE = timedelta(hours=3)
# One stack for all threads, so that the last to leave `true_float32` restores what the first one found.
_precisions: list[tuple[str, str]] = []
_precision_lock = threading.Lock()


def default_device() -> torch.device:
    """This process's GPU if there is one, otherwise the CPU."""
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


def fastest_precision() -> Precision:
    """bf16 where the hardware has it. Emulated, it is far slower than fp32."""
    if torch.cuda.is_available():
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if HAS_BFLOAT16 else "fp32"


def chosen_precision(precision: Precision | Literal["auto"], out: Path) -> Precision:
    """For a run in `out`. Under "auto", a resumed run keeps the one that it began with."""
    if precision != "auto":
        return precision
    return recorded_settings(out).get("precision") or fastest_precision()


def at_least_float32(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def cast_parameters(module: torch.nn.Module, dtype: torch.dtype) -> None:
    """Unlike `module.to`, this spares buffers: rotary positions need their frequencies exact."""
    for parameter in module.parameters():
        parameter.data = parameter.data.to(dtype)


def use_own_gpu() -> None:
    """Make `default_device` differ between the processes that a launcher started on this machine."""
    if "LOCAL_RANK" in os.environ and torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())


@contextmanager
def true_float32() -> Iterator[None]:
    """By default cuDNN rounds float32 to TF32, so a GPU's codes would differ far more from a processor's."""
    cudnn: Any = torch.backends.cudnn
    with _precision_lock:
        _precisions.append((cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision))
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    try:
        yield
    finally:
        with _precision_lock:
            cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = _precisions.pop()


@contextmanager
def _without_deepspeed() -> Iterator[None]:
    """accelerate imports DeepSpeed to unwrap any model, which takes seconds and prints to standard output."""
    from accelerate.utils import other

    available, other.is_deepspeed_available = other.is_deepspeed_available, lambda: False
    try:
        yield
    finally:
        other.is_deepspeed_available = available


@contextmanager
def accelerator_for(precision: Precision, **options: Any) -> Iterator[Any]:
    """An `Accelerator`, for one process or as `accelerate launch` arranged it."""
    from accelerate import Accelerator, InitProcessGroupKwargs, PartialState
    from accelerate.state import AcceleratorState

    launched = int(os.environ.get("WORLD_SIZE", "1")) > 1
    if launched and not torch.cuda.is_available():
        # Without this each CPU process believes it is alone, and `Accelerator(cpu=True)` drops DeepSpeed.
        PartialState(cpu=True, timeout=PATIENCE)
    elif torch.backends.mps.is_available():
        PartialState(cpu=True)  # accelerate would choose Apple's GPU, which has no float64.
    handlers = [InitProcessGroupKwargs(timeout=PATIENCE), *options.pop("kwargs_handlers", [])]
    mixed = "no" if precision == "fp32" else precision
    accelerator = Accelerator(mixed_precision=mixed, kwargs_handlers=handlers, **options)
    try:
        with nullcontext() if accelerator.state.deepspeed_plugin else _without_deepspeed():
            yield accelerator
        if launched:
            accelerator.wait_for_everyone()
            accelerator.state.destroy_process_group()
    finally:
        # accelerate keeps its settings in globals, which would bind the next trainer in this process.
        AcceleratorState._reset_state(reset_partial_state=True)
