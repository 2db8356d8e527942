"""Each step's samples, as a function of the seed and the step, and their division among processes."""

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


def step_samples(examples: Examples, layout: Layout, settings: TrainSettings, step: int) -> list[Sample]:
    """The global batch: half ASR and half TTS, each task with its own order of the rows."""
    samples = [
        build(*examples[row])
        for task, build in enumerate([layout.asr_sample, layout.tts_sample])
        for row in rows_at(step, settings.batch_size // 2, len(examples), [settings.seed, task])
    ]
    generator = np.random.default_rng([settings.seed, step])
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


def micro_batches(samples: Sequence[Sample], size: int, rank: int, processes: int) -> list[list[Sample]]:
    """This process's share, in groups of similar length. Every process gets the same number of groups."""
    order = np.argsort([-len(sample.inputs) for sample in samples], kind="stable")
    groups = np.array_split(order, processes * passes_needed(len(samples), size, processes))
    # A process with nothing left must still join the others' pass.
    return [
        [samples[i] for i in group] or [samples[order[-1]].unscored()] for group in groups[rank::processes]
    ]
