"""The baseline for codec training: a plain eager step, as codec repositories write it.

    python benchmarks/plain_step.py WORDS   # `qspt train-codec WORDS` with this step, and with no export

It runs all 70 SenseVoice layers, transformers' DAC modules and stock convolutions on a padded batch, and
calls the discriminators on real and fake speech in each half of the step with their weights live. Masks
are applied only if the batch has padding. The parts at 6.25 Hz, a twentieth of the work, are qspt's own.
"""

import math
import sys
from copy import deepcopy
from types import SimpleNamespace

import librosa
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm
from torch.nn.utils.rnn import pad_sequence
from transformers.models.dac.modeling_dac import DacDecoder, DacEncoder

from qspt.codec.qspt.filterbank import stacked_filterbank
from qspt.codec.qspt.sensevoice import PROMPT_ROWS, SenseVoice
from qspt.codec.qspt.sequences import Padded

MELS = {32: 5, 64: 10, 128: 20, 256: 40, 512: 80, 1024: 160, 2048: 320}


def copy_parameters(source, target):
    """Both list their parameters in the same order. qspt's kernels have their channels last."""
    with torch.no_grad():
        for old, new in zip(source.parameters(), target.parameters(), strict=True):
            new.copy_((old.movedim(3, 1) if old.ndim == 4 else old).reshape_as(new))
    return target.to(old.device)


def masked(x, lengths):
    """Zero `x` [batch, channels, time, ...] past each length."""
    if min(lengths) >= x.shape[2]:
        return x
    keep = torch.arange(x.shape[2], device=x.device) < torch.tensor(lengths, device=x.device)[:, None]
    return x * keep.view(len(x), 1, -1, *[1] * (x.ndim - 3)).to(x.dtype)


def item_means(x, lengths):
    sums = masked(x.float(), lengths).flatten(1).sum(1)
    return sums / (torch.tensor(lengths, device=x.device) * x[0, :, 0].numel())


def spectrogram(waves, lengths, size):
    """[batch, frequency, time], and each item's frames."""
    window, hop = torch.hann_window(size, device=waves.device), size // 4
    spectrum = torch.stft(waves, size, hop, window=window, pad_mode="constant", return_complex=True)
    frames = [math.ceil(n / hop) for n in lengths]
    return spectrum[..., : max(frames)], frames


class PlainDac(nn.Module):
    def __init__(self, pair, config):
        super().__init__()
        shape = SimpleNamespace(
            encoder_hidden_size=config.encoder_width,
            decoder_hidden_size=config.decoder_width,
            hidden_size=pair.width,
            downsampling_ratios=config.strides,
            upsampling_ratios=config.strides[::-1],
        )
        self.encoder, self.decoder, self.hop, self.frames = DacEncoder(shape), DacDecoder(shape), pair.hop, []
        for module in list(self.modules()):
            if isinstance(module, nn.ConvTranspose1d):
                module.output_padding = (module.stride[0] % 2,)
            if isinstance(module, nn.Conv1d | nn.ConvTranspose1d):
                weight_norm(module)
                if module.kernel_size[0] > 1:
                    module.register_forward_pre_hook(self._clear_padding)
        copy_parameters(pair, self)

    def _clear_padding(self, _, inputs):
        return masked(inputs[0], [n * inputs[0].shape[2] // max(self.frames) for n in self.frames])

    def encode(self, waves):
        self.frames = [math.ceil(len(wave) / self.hop) for wave in waves]
        x = pad_sequence(waves, batch_first=True)
        features = self.encoder(F.pad(x, (0, -x.shape[1] % self.hop))[:, None])
        return [item.T[:n] for item, n in zip(features, self.frames)]

    def decode(self, features):
        self.frames = [len(item) for item in features]
        waves = self.decoder(pad_sequence(features, batch_first=True).transpose(1, 2))[:, 0].float()
        return [wave[: n * self.hop] for wave, n in zip(waves, self.frames)]


class PlainMel(nn.Module):
    def __init__(self, sample_rate):
        super().__init__()
        for size, bands in MELS.items():
            filters = librosa.filters.mel(sr=sample_rate, n_fft=size, n_mels=bands)
            self.register_buffer(f"filters{size}", torch.from_numpy(filters))

    def forward(self, real, fake):
        total, lengths = 0, [len(wave) for wave in real]
        with torch.autocast(real[0].device.type, enabled=False):
            for size in MELS:
                logs = []
                for waves in (real, fake):
                    spectrum, frames = spectrogram(pad_sequence(waves, batch_first=True), lengths, size)
                    logs.append((getattr(self, f"filters{size}") @ spectrum.abs()).clamp(min=1e-5).log10())
                total = total + item_means((logs[0] - logs[1]).abs(), frames)
        return total


def conv2d(*arguments):
    return weight_norm(nn.Conv2d(*arguments))


class PlainMpd(nn.Module):
    def __init__(self, period, channels):
        super().__init__()
        self.period, strides = period, [3] * (len(channels) - 1) + [1]
        sizes = zip([1, *channels], channels, strides)
        self.convs = nn.ModuleList(conv2d(a, b, (5, 1), (stride, 1), (2, 0)) for a, b, stride in sizes)
        self.post = conv2d(channels[-1], 1, (3, 1), 1, (1, 0))

    def forward(self, waves, lengths):
        x = F.pad(waves, (0, -waves.shape[1] % self.period)).view(len(waves), 1, -1, self.period)
        lengths, maps = [math.ceil(n / self.period) for n in lengths], []
        for conv in self.convs:
            lengths = [math.ceil(n / conv.stride[0]) for n in lengths]
            x = masked(F.leaky_relu(conv(x), 0.1), lengths)
            maps.append((x, lengths))
        return [*maps, (self.post(x), lengths)]


class PlainMrd(nn.Module):
    def __init__(self, size, width):
        super().__init__()
        self.size = size
        layers = [(2, width, (3, 9), 1, (1, 4)), *[(width, width, (3, 9), (1, 2), (1, 4))] * 3]
        layers.append((width, width, 3, 1, 1))
        self.bands = nn.ModuleList(nn.ModuleList(conv2d(*layer) for layer in layers) for _ in range(5))
        self.post = conv2d(width, 1, 3, 1, 1)

    def forward(self, waves, lengths):
        spectrum, frames = spectrogram(waves, lengths, self.size)
        image = masked(torch.view_as_real(spectrum).permute(0, 3, 2, 1).contiguous(), frames)
        edges = [int(edge * image.shape[3]) for edge in (0, 0.1, 0.25, 0.5, 0.75, 1)]
        maps, ends = [], []
        for low, high, convs in zip(edges, edges[1:], self.bands):
            x = image[..., low:high]
            for conv in convs:
                x = masked(F.leaky_relu(conv(x), 0.1), frames)
                maps.append((x, frames))
            ends.append(x)
        return [*maps, (self.post(torch.cat(ends, dim=3)), frames)]


class PlainDiscriminators(nn.Module):
    def __init__(self, settings):
        super().__init__()
        periods = [PlainMpd(period, settings.period_channels) for period in settings.periods]
        spectra = [PlainMrd(size, settings.spectrum_channels) for size in settings.fft_sizes]
        self.members = nn.ModuleList([*periods, *spectra])

    def forward(self, waves):
        centred = [wave - wave.mean() for wave in waves]
        x = pad_sequence([0.8 * wave / (wave.abs().max() + 1e-9) for wave in centred], batch_first=True)
        return [member(x, [len(wave) for wave in waves]) for member in self.members]


class PlainStep:
    """Starts from the weights of `updater`, whose generator it takes over."""

    def __init__(self, updater):
        self.settings, self.encoder, self.generator = updater.settings, updater.encoder, updater.generator
        self.autocast, model = updater.accelerator.autocast, updater.generator.model
        model.waveform = PlainDac(model.waveform, model.config.waveform)
        self.generator.mel_loss = PlainMel(updater.sample_rate).to(updater.accelerator.device)
        self.discriminators = PlainDiscriminators(self.settings.discriminators)
        copy_parameters(updater.discriminators, self.discriminators)
        if isinstance(self.encoder, SenseVoice):
            self.top_layers = deepcopy(self.encoder.encoder.encoders[:20])
        chosen = self.settings.optimizer
        self.optimizers = {
            module: torch.optim.AdamW(module.parameters(), lr, chosen.betas, weight_decay=chosen.weight_decay)
            for module, lr in ((self.generator, chosen.lr), (self.discriminators, chosen.discriminator_lr))
        }

    @torch.no_grad()
    def _encode(self, inputs):
        if not isinstance(self.encoder, SenseVoice):
            return self.encoder(inputs)
        # qspt's filterbank, on the device: a plain step would have its loader's threads compute this.
        stacks = [stacked_filterbank(Padded.of([wave])).values[0] for wave in inputs]
        prompt, (shift, scale) = self.encoder.embed.weight[PROMPT_ROWS], self.encoder.cmvn
        rows = [torch.cat([prompt, (item + shift) * scale]) for item in stacks]
        lengths = torch.tensor([len(row) for row in rows], device=rows[0].device)
        x = features = self.encoder.encoder(pad_sequence(rows, batch_first=True), lengths)[0]
        mask = (torch.arange(x.shape[1], device=x.device) < lengths[:, None])[:, None].float()
        for layer in self.top_layers:
            x = layer(x, mask)[0]
        return [item[len(PROMPT_ROWS) : n].float() for item, n in zip(features, lengths)]

    def _descend(self, loss, module):
        self.optimizers[module].zero_grad()
        loss.backward()
        norm = nn.utils.clip_grad_norm_(module.parameters(), self.settings.optimizer.clip_norm)
        self.optimizers[module].step()
        return norm.item()

    def __call__(self, batch, step):
        shares = batch.seconds / batch.seconds.sum()
        with self.autocast():
            losses, fake, _ = self.generator(batch, self._encode([e.encoder_input for e in batch.examples]))
            pairs = zip(self.discriminators(batch.waves), self.discriminators([w.detach() for w in fake]))
            own = sum(
                item_means((real[-1][0].float() - 1) ** 2, real[-1][1])
                + item_means(made[-1][0].float() ** 2, made[-1][1])
                for real, made in pairs
            )
        own = (own * shares).sum()
        values = {
            "discriminator": own.item(),
            "discriminator_gradient": self._descend(own, self.discriminators),
        }

        with self.autocast():
            pairs = list(zip(self.discriminators(batch.waves), self.discriminators(fake)))
            losses["adversarial"] = sum(item_means((m[-1][0].float() - 1) ** 2, m[-1][1]) for _, m in pairs)
            losses["feature_matching"] = sum(
                item_means((a.detach() - b).abs(), lengths)
                for real, made in pairs
                for (a, lengths), (b, _) in zip(real[:-1], made[:-1])
            )
        means = {name: (loss * shares).sum() for name, loss in losses.items()}
        total = sum(getattr(self.settings.loss, name) * mean for name, mean in means.items())
        self.optimizers[self.generator].param_groups[0]["lr"] = self.settings.optimizer.generator_lr(step)
        values["generator_gradient"] = self._descend(total, self.generator)
        return values | {name: mean.item() for name, mean in {**means, "loss": total}.items()}


def main(words):
    from qspt.codec.training.trainer import CodecTrainer
    from qspt.scripts import cli

    def train_step(trainer, step):
        if step == 1:
            trainer.plain = PlainStep(trainer.updater)
        return trainer.plain(trainer._next_batch(), step)

    CodecTrainer.train_step, CodecTrainer.export = train_step, lambda *_: None
    return cli.main(["train-codec", *words, "loop.fast_kernels=false"])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
