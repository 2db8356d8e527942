"""Each step's samples, as a function of the seed and the step, and their division among processes."""

from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from qspt.core.counting import ceil_div
from qspt.data.batching import shuffled
from qspt.slm.delay import EMPTY
from qspt.slm.examples import Examples
from qspt.slm.layout import SPEECH, TEXT, Layout, Sample
from qspt.slm.settings import NoiseSettings, TrainSettings


def rows_at(step: int, count: int, size: int, seed: Sequence[int]) -> list[int]:
    """The `count` rows of `step`, counted from 1, in a stream that holds every row once per epoch."""
    epochs, places = np.divmod(np.arange((step - 1) * count, step * count), size)
    parts = [shuffled(places[epochs == epoch], size, [*seed, int(epoch)]) for epoch in np.unique(epochs)]
    return np.concatenate(parts).tolist()


def step_samples(
    examples: Examples, layout: Layout, settings: TrainSettings, step: int, voice_frames: int = 0
) -> list[Sample]:
    """The global batch: half ASR and half TTS, each task with its own order of the rows."""
    generator = np.random.default_rng([settings.seed, step])

    def rows(task: int) -> list[int]:
        return rows_at(step, settings.batch_size // 2, len(examples), [settings.seed, task])

    def voice(row: int) -> np.ndarray | None:
        prompted = settings.voice and generator.random() < settings.voice.probability
        return examples.voice(row, voice_frames, generator) if prompted else None

    samples = [layout.asr_sample(*examples[row]) for row in rows(0)]
    samples += [layout.tts_sample(*examples[row], voice(row)) for row in rows(1)]
    return [add_noise(sample, layout, settings.noise, generator) for sample in samples]


def add_noise(sample: Sample, layout: Layout, noise: NoiseSettings, generator: np.random.Generator) -> Sample:
    if not noise.drop and not noise.replace:
        return sample
    inputs = sample.inputs.copy()
    codes = inputs[:, SPEECH:]
    is_code = (codes != EMPTY) & (codes < layout.stream_sizes)
    replaced = is_code & (generator.random(codes.shape) < noise.replace)
    codes[replaced] = generator.integers(layout.stream_sizes, size=codes.shape)[replaced]
    codes[is_code & (generator.random(codes.shape) < noise.drop)] = EMPTY
    return Sample(inputs, sample.targets)


def count_targets(samples: Sequence[Sample]) -> np.ndarray:
    """Of the text and of each stream: [1 + streams]."""
    return np.sum([(sample.targets[:, TEXT:] != EMPTY).sum(axis=0) for sample in samples], axis=0)


def passes_needed(samples: int, micro_batch_size: int, processes: int) -> int:
    return ceil_div(samples, micro_batch_size * processes)


def _starts(lengths: Sequence[int], budget: int) -> list[int]:
    """Where each group begins, if none may have more than `budget` positions once it is padded."""
    starts = [0]
    while (start := starts[-1] + budget // lengths[starts[-1]]) < len(lengths):
        starts.append(start)
    return starts


def even_groups(lengths: Sequence[int], count: int) -> list[np.ndarray]:
    """The places of `lengths`, which fall, in `count` runs. The largest, padded, is as small as can be."""
    budgets = range(lengths[0], lengths[0] * len(lengths) + 1)
    least = budgets[bisect_left(budgets, True, key=lambda budget: len(_starts(lengths, budget)) <= count)]
    groups = np.split(np.arange(len(lengths)), _starts(lengths, least)[1:])
    while len(groups) < count:
        most = max(range(len(groups)), key=lambda place: len(groups[place]))
        groups[most : most + 1] = np.array_split(groups[most], 2)
    return groups


def micro_batches(samples: Sequence[Sample], size: int, rank: int, processes: int) -> list[list[Sample]]:
    """This process's share, in groups of similar length. All get the same number, of about the same cost."""
    ordered = sorted(samples, key=lambda sample: -len(sample.inputs))
    count = processes * passes_needed(len(samples), size, processes)
    groups = even_groups([len(sample.inputs) for sample in ordered], count)
    # A process with nothing left must still join the others' pass.
    return [[ordered[i] for i in group] or [ordered[-1].unscored()] for group in groups[rank::processes]]
