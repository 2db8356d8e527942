"""Losses, code statistics, audio and spectrograms on held-out speech."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch
from accelerate.utils import gather_object
from torch import Tensor

from qspt.codec.training.batches import Batch
from qspt.codec.training.spectra import MEL_FLOOR, LogMel
from qspt.codec.training.step import Updater
from qspt.codec.training.usage import count_codes, entropy, usage
from qspt.core.run import Failure
from qspt.core.tracking import Tracker

# Named scores for an original, its reconstruction and their sample rate.
Scorer = Callable[[np.ndarray, np.ndarray, int], Mapping[str, float]]
SHOWN = 3  # Utterances with audio and spectrograms.


@torch.no_grad()
def validate(
    updater: Updater, batches: Iterable[Batch], score: Scorer | None, tracker: Tracker, step: int
) -> tuple[dict[str, float], list[Failure]]:
    """Means by duration over the batches of all processes. Losses use all streams, unless they say so."""
    accelerator = updater.accelerator
    generator = updater.generator.eval()
    sizes, rate = generator.model.codebook_sizes, updater.sample_rate
    counts = torch.zeros(sum(sizes), dtype=torch.long, device=accelerator.device)
    rows: list[tuple[float, dict[str, float]]] = []
    failures = []
    for batch in (batch.to(accelerator.device) for batch in batches):
        failures += batch.failures
        if not batch.seconds.any():
            continue
        encoded = updater.encode(batch)
        full, first = (generator(batch.with_streams(n_q), encoded) for n_q in (len(sizes), 1))
        counts += count_codes(full.codes, sizes)
        alone = {f"{name}_first_stream": v for name, v in first.losses.items() if name in ("mel", "latent")}
        losses = full.losses | alone
        for n, waves in enumerate(zip(batch.waves, full.waves, first.waves)):
            if len(rows) < SHOWN:
                _show(tracker, step, f"clip_{len(rows) + 1}", waves, rate)
            scores = score(waves[0].cpu().numpy(), waves[1].cpu().numpy(), rate) if score else {}
            rows.append((batch.seconds[n].item(), {**{k: v[n].item() for k, v in losses.items()}, **scores}))
    generator.train()
    counts = accelerator.reduce(counts, "sum")
    values = _means(gather_object(rows)) | usage(counts > 0, sizes) | entropy(counts, sizes)
    return values, gather_object(failures)


def _means(rows: list[tuple[float, dict[str, float]]]) -> dict[str, float]:
    columns = defaultdict(list)
    for seconds, values in rows:
        for name, value in values.items():
            columns[name].append((value, seconds))
    return {name: sum(v * s for v, s in pairs) / sum(s for _, s in pairs) for name, pairs in columns.items()}


def _show(tracker: Tracker, step: int, name: str, waves: tuple[Tensor, ...], rate: int) -> None:
    log_mel, floor = LogMel(1024, 80, rate), np.log10(MEL_FLOOR)
    for kind, wave in zip(("original", "all_streams", "first_stream"), waves):
        wave = wave.cpu().nan_to_num()
        tracker.audio(step, f"{name}/{kind}", wave.numpy(), rate)
        pixels = 1 - log_mel([wave])[0].T.flip(0).numpy() / floor
        tracker.image(step, f"{name}/{kind}_spectrogram", pixels.clip(0, 1))
