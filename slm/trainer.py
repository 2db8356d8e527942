"""One update of a speech LM, on the loss of the whole global batch however that is split."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from qspt.core.allocator import keep_freed_memory
from qspt.core.device import DTYPES
from qspt.core.errors import TrainingError
from qspt.core.onednn import use_onednn
from qspt.core.progress import log
from qspt.core.tracking import Tracker
from qspt.slm.batches import count_targets, micro_batches, passes_needed, step_samples
from qspt.slm.examples import Examples
from qspt.slm.folder import ModelParts, copy_for_inference, save_model
from qspt.slm.kernels import compile_layers, lean_kernels, training_kernels
from qspt.slm.layout import Sample, pad
from qspt.slm.memory import compiles
from qspt.slm.optimizer import MasterAdamW, plain_adamw
from qspt.slm.settings import TrainSettings
from qspt.slm.token_model import TokenModel
from qspt.slm.validation import Samples

VALID_ROWS = 16  # Generated together, in what memory training leaves.

# accelerate warns at every checkpoint that it stores a tied text head once, which is what it should do.
logging.getLogger("accelerate.utils.other").addFilter(lambda record: "shared tensor" not in str(record.msg))


def joint_loss(means: Tensor, settings: TrainSettings) -> Tensor:
    """means: [1 + streams], the mean cross-entropy of the text and of each stream."""
    first, others = settings.first_stream_weight, means[2:]
    return means[0] + settings.tts_weight * (first * means[1] + others.sum()) / (first + len(others))


class SlmTrainer:
    """The speech LM's side of `run_loop`. It exports to `out`."""

    def __init__(
        self,
        accelerator: Any,
        parts: ModelParts,
        settings: TrainSettings,
        train: Examples,
        valid: Samples | None,
        out: Path,
    ) -> None:
        self.accelerator, self.settings, self.layout = accelerator, settings, parts.config.layout
        self.parts, self.train, self.valid, self.out = parts, train, valid, out
        network, plugin = parts.network, accelerator.state.deepspeed_plugin
        self.sharded = bool(plugin and plugin.zero_stage == 3)
        passes = passes_needed(settings.batch_size, settings.micro_batch_size, accelerator.num_processes)
        accelerator.gradient_accumulation_steps = passes
        if plugin:
            plugin.deepspeed_config.update(
                train_batch_size="auto",
                train_micro_batch_size_per_gpu=settings.micro_batch_size,
                gradient_accumulation_steps=passes,
                gradient_clipping=settings.optim.clip_norm,
            )
            plugin.deepspeed_config["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] = True
        else:
            network.to(accelerator.device)
        if accelerator.device.type == "cpu":
            use_onednn(network)
            if settings.loop.fast_kernels:
                keep_freed_memory()
        elif compiles(settings, self.sharded):
            compile_layers(network.lm)
        optimizer = MasterAdamW if settings.precision == "bf16" and not plugin else plain_adamw
        self.model, self.optimizer = accelerator.prepare(network, optimizer(network, settings.optim))
        network.code_features.to(DTYPES[settings.precision])

    def train_step(self, step: int) -> Mapping[str, float]:
        start, lr = time.perf_counter(), self.settings.optim.lr_at(step)
        self.model.train()
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        samples = step_samples(self.train, self.layout, self.settings, step, self.parts.config.voice_frames)
        with training_kernels(
            self.accelerator.device, self.settings.precision, self.settings.loop.fast_kernels
        ):
            means = self._backward(samples, step)
        norm = self.accelerator.clip_grad_norm_(self.model.parameters(), self.settings.optim.clip_norm)
        norm = torch.as_tensor(norm or 0.0)
        _require_finite(norm, "gradient", step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        values = {**self._named(means), "lr": lr, "grad_norm": float(norm)}  # This waits for the GPU.
        seconds, positions = time.perf_counter() - start, sum(len(sample.inputs) for sample in samples)
        return values | {
            "samples_per_second": len(samples) / seconds,
            "positions_per_second": positions / seconds,
        }

    def _backward(self, samples: Sequence[Sample], step: int) -> Tensor:
        """Accumulate the gradient of the global batch's loss, and return each head's mean loss."""
        accelerator = self.accelerator
        counts = torch.tensor(count_targets(samples), device=accelerator.device)
        groups = self._share(samples)
        # accelerate averages over processes and passes, but these parts must add up.
        scale = accelerator.num_processes * len(groups)
        means = torch.zeros(len(counts), device=accelerator.device)
        for number, group in enumerate(groups, 1):
            accelerator.sync_gradients = last = number == len(groups)
            with nullcontext() if last else accelerator.no_sync(self.model):
                part = self._summed_losses(group) / counts
                means += part.detach()
                if last:  # Checked now, because DeepSpeed updates the weights within the last backward.
                    means = accelerator.reduce(means, "sum")
                    _require_finite(means, "loss", step)
                accelerator.backward(scale * joint_loss(part, self.settings))
        return means

    @torch.no_grad()
    def validate(self, step: int, tracker: Tracker) -> Mapping[str, float]:
        if self.valid is None:
            return {}
        self.model.eval()
        with lean_kernels():
            scores = self._named(self._mean_losses(self.valid.examples))
        if not self.valid.wanted:
            return scores
        # One process generates. Under ZeRO-3, each of its steps would otherwise need all the others.
        weights = self._weights() if self.sharded else {}
        if self.accelerator.is_main_process:
            try:
                model = TokenModel(
                    copy_for_inference(self.parts, weights, self.accelerator.device)
                    if self.sharded
                    else self.parts
                )
                model.batch_size = VALID_ROWS
                scores |= self.valid.score(model, step, tracker)
            except torch.OutOfMemoryError:
                log.warning("Step %d has no validation WER or audio: the GPU has no room to generate.", step)
        self.accelerator.wait_for_everyone()
        return scores

    def _mean_losses(self, examples: Examples) -> Tensor:
        sums, counts = torch.zeros(2, 1 + len(self.layout.stream_sizes), device=self.accelerator.device)
        for numbers in batched(range(len(examples)), self.settings.batch_size):
            rows = [examples[number] for number in numbers]
            samples = [self.layout.asr_sample(*row) for row in rows] + [
                self.layout.tts_sample(*row) for row in rows
            ]
            counts += torch.tensor(count_targets(samples), device=counts.device)
            for group in self._share(samples):
                sums += self._summed_losses(group)
        return self.accelerator.reduce(sums, "sum") / counts

    def _share(self, samples: Sequence[Sample]) -> list[list[Sample]]:
        rank, processes = self.accelerator.process_index, self.accelerator.num_processes
        return micro_batches(samples, self.settings.micro_batch_size, rank, processes)

    def _summed_losses(self, samples: Sequence[Sample]) -> Tensor:
        inputs, targets = (torch.from_numpy(pad(part)).to(self.accelerator.device) for part in zip(*samples))
        return self.model(inputs, targets)

    def _named(self, means: Tensor) -> dict[str, float]:
        streams = means[1:].tolist()
        return {
            "loss": float(joint_loss(means, self.settings)),
            "asr_loss": float(means[0]),
            "tts_loss": sum(streams) / len(streams),
            **{f"tts_loss/{name}": value for name, value in zip(self.layout.stream_names, streams)},
        }

    def state(self) -> dict[str, Any]:
        """Nothing: the data's order and the rate follow from the step."""
        return {}

    def load_state(self, state: Mapping[str, Any]) -> None:
        pass

    def _weights(self) -> Mapping[str, Tensor]:
        """All processes call this, and the main one gets the whole network's."""
        return (
            self.accelerator.get_state_dict(self.model) if self.sharded else self.parts.network.state_dict()
        )

    def export(self, step: int) -> None:
        weights = self._weights()
        if self.accelerator.is_main_process:
            config = self.parts.config.model_copy(update={"steps": step})
            save_model(self.out, self.parts._replace(config=config), weights)
        self.accelerator.wait_for_everyone()


def _require_finite(values: Tensor, name: str, step: int) -> None:
    if not values.isfinite().all():
        raise TrainingError(
            f"the {name} of step {step} is not finite, so training stopped. Saved checkpoints are unharmed. "
            "Try a lower optim.lr or precision=fp32."
        )
