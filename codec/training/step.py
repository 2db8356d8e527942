"""One update: the discriminators first, then the generator against the updated discriminators."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from qspt.codec.qspt.kernels import fast_kernels, keep_freed_memory
from qspt.codec.qspt.semantic import SemanticEncoder
from qspt.codec.training.adversarial import Discriminators
from qspt.codec.training.batches import Batch
from qspt.codec.training.config import TrainSettings
from qspt.codec.training.generator import Generator
from qspt.codec.training.muon import Muon, hidden_matrices
from qspt.core.onednn import use_onednn


class StepResult(NamedTuple):
    values: dict[str, float]  # Means over the batches of all processes.
    codes: Tensor  # [frames, streams], from this process.
    applied: bool  # The same on every process.
    finite: bool  # Whether this process's own losses were.


def discriminator_crops(batch: Batch, fake: list[Tensor], samples: int) -> tuple[list[Tensor], list[Tensor]]:
    """The same stretch of each original and its reconstruction."""
    starts = [round(example.crop_draw * max(0, len(example.wave) - samples)) for example in batch.examples]
    real, fake = (
        [w[start : start + samples] for w, start in zip(waves, starts)] for waves in (batch.waves, fake)
    )
    return real, fake


class Updater:
    def __init__(
        self,
        accelerator: Any,
        generator: Generator,
        discriminators: Discriminators | None,
        encoder: SemanticEncoder,
        settings: TrainSettings,
    ) -> None:
        self.accelerator, self.settings = accelerator, settings
        self.encoder, self.sample_rate = encoder.to(accelerator.device), generator.model.waveform.sample_rate
        # Only a forward pass through the `_shared` wrappers has its gradients averaged over processes.
        self.generator, self.discriminators = generator, discriminators
        self._shared_generator, *self.generator_optimizers = self._prepare(generator, settings.optimizer.lr)
        if settings.loop.fast_kernels and accelerator.device.type == "cpu":
            keep_freed_memory()
            use_onednn(nn.ModuleList([generator, encoder]))
        if discriminators is not None:
            self._shared_discriminators, *self.discriminator_optimizers = self._prepare(
                discriminators, settings.optimizer.discriminator_lr
            )

    def _prepare(self, module: nn.Module, lr: float) -> tuple[Any, ...]:
        """The module as the processes share it, and its optimisers."""
        chosen, module = self.settings.optimizer, module.to(self.accelerator.device)
        matrices = hidden_matrices(module) if chosen.muon and module is self.generator else []
        others = [p for p in module.parameters() if p.requires_grad and not any(p is m for m in matrices)]
        optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(others, lr, chosen.betas, weight_decay=chosen.weight_decay, fused=True)
        ]
        if chosen.muon and matrices:
            dtype = torch.bfloat16 if self.accelerator.mixed_precision == "bf16" else matrices[0].dtype
            optimizers.append(Muon(matrices, lr, chosen.muon.weight_decay, chosen.muon.iterations, dtype))
        return self.accelerator.prepare(module, *optimizers)

    def encode(self, batch: Batch) -> list[Tensor]:
        inputs = [example.encoder_input for example in batch.examples]
        with self.accelerator.autocast():
            return inputs if batch.cached else self.encoder(inputs)

    def __call__(self, batch: Batch, step: int) -> StepResult:
        accelerator, settings = self.accelerator, self.settings
        # Every second of audio counts the same, whichever process has it. Gradients are averaged over them.
        seconds = accelerator.reduce(batch.seconds.sum(), "sum")
        shares = batch.seconds * accelerator.num_processes / seconds
        norms, applied = {}, True
        with fast_kernels(settings.loop.fast_kernels):
            losses, fake, codes = self._shared_generator(batch, self.encode(batch))
            logged = {}
            if self.discriminators is not None:
                real = batch.waves
                if crop := settings.discriminators.crop_seconds:
                    real, fake = discriminator_crops(batch, fake, round(crop * self.sample_rate))
                logged["discriminator"] = (self._shared_discriminators(real, fake) * shares).sum()
                applied, norms["discriminator_gradient"] = self._descend(
                    logged["discriminator"], self.discriminators, self.discriminator_optimizers, True
                )
                with accelerator.autocast():
                    losses |= self.discriminators.generator_losses(real, fake)

            means = {name: (values * shares).sum() for name, values in losses.items()}
            total = torch.stack([getattr(settings.loss, name) * mean for name, mean in means.items()]).sum()
            lr = settings.optimizer.generator_lr(step)
            for optimizer in self.generator_optimizers:
                optimizer.param_groups[0]["lr"] = lr
            applied, norms["generator_gradient"] = self._descend(
                total, self.generator, self.generator_optimizers, applied
            )

        logged |= {"loss": total, **means}
        mine = torch.stack(list(logged.values())).detach()
        values = dict(zip(logged, accelerator.reduce(mine, "mean").tolist()))
        values |= {**norms, "lr": lr, "audio_seconds": seconds.item()}
        return StepResult(values, codes, applied, bool(mine.isfinite().all()))

    def _descend(
        self, loss: Tensor, module: nn.Module, optimizers: list, allowed: bool
    ) -> tuple[bool, float]:
        """Step if the loss and gradient are finite in all processes. Also returns the gradient's norm."""
        self.accelerator.backward(loss)
        norm = self.accelerator.clip_grad_norm_(module.parameters(), self.settings.optimizer.clip_norm)
        applied = allowed and bool(self.accelerator.reduce(loss.detach() + norm, "sum").isfinite())
        for optimizer in optimizers:
            if applied:
                optimizer.step()
            optimizer.zero_grad()
        return applied, norm.item()
