"""Reading, resampling and writing audio. In memory a wave is a mono float32 array."""

from pathlib import Path

import numpy as np
import soundfile
import soxr

from qspt.core.counting import ceil_div
from qspt.core.files import atomic_file
from qspt.data.decoder import AudioError, Decoder, opened

# Seconds by which a manifest may disagree with a file's length: many round their durations.
ROUNDING = 0.5


def resampled_length(samples: int, rate: int, new_rate: int) -> int:
    """The one rule for sample counts: round up, so that no sample is lost."""
    return ceil_div(samples * new_rate, rate)


def fit_length(wave: np.ndarray, samples: int) -> np.ndarray:
    """Cut `wave`, or pad it with silence, to `samples`."""
    return wave[:samples] if len(wave) >= samples else np.pad(wave, (0, samples - len(wave)))


def resample(wave: np.ndarray, rate: int, new_rate: int) -> np.ndarray:
    if rate == new_rate:
        return wave
    return fit_length(soxr.resample(wave, rate, new_rate), resampled_length(len(wave), rate, new_rate))


def check_wave(wave: np.ndarray, name: str) -> None:
    if wave.size == 0:
        raise AudioError(f"{name} has no samples")
    if not np.isfinite(wave).all():
        raise AudioError(f"{name} holds NaN or infinite samples")


def _span(file: Decoder, offset: float | None, duration: float | None) -> range:
    """A segment's frames. With no `offset`, a `duration` within `ROUNDING` of the file's means all of it."""
    rate, total = file.samplerate, file.frames
    start = round((offset or 0) * rate)
    end = total if duration is None else start + round(duration * rate)
    if end >= total - (ROUNDING * rate if offset is None else 0) and file.is_cut_short():
        raise AudioError(f"{file.address} is truncated: it breaks off at {total / rate:.2f} s")
    if end > total + ROUNDING * rate or start > total:
        raise AudioError(
            f"{file.address} ends at {total / rate:.2f} s, before {max(start, end) / rate:.2f} s"
        )
    if offset is None and end >= total - ROUNDING * rate:
        end = total
    if not (span := range(start, min(end, total))):
        raise AudioError(f"{file.address} has no samples" + (" in this segment" if total else ""))
    return span


def audio_duration(path: str | Path, offset: float | None = None, duration: float | None = None) -> float:
    """The seconds that `read_audio` would give, from the file's header."""
    with opened(path) as file:
        return len(_span(file, offset, duration)) / file.samplerate


def read_audio(
    path: str | Path,
    sample_rate: int,
    offset: float | None = None,
    duration: float | None = None,
    channel: int | None = None,
) -> np.ndarray:
    """A file, or the segment that starts at `offset` seconds, at `sample_rate`.

    Channels are averaged unless one is chosen. Only the result is ever in memory whole.
    """
    samples, frames = bytearray(), 0  # Grows in place, where joining blocks would need twice the memory.
    with opened(path) as file:
        rate = file.samplerate
        if channel is not None and channel >= file.channels:
            raise AudioError(f"{path} has no channel {channel}")
        stream = soxr.ResampleStream(rate, sample_rate, 1) if rate != sample_rate else None
        for block in file.decode(_span(file, offset, duration)):
            mono = block.mean(axis=1) if channel is None else np.ascontiguousarray(block[:, channel])
            check_wave(mono, str(path))
            samples += (stream.resample_chunk(mono) if stream else mono).data
            frames += len(mono)
    if stream:
        samples += stream.resample_chunk(np.empty(0, np.float32), last=True).data
    size = 4 * resampled_length(frames, rate, sample_rate)
    samples += bytes(max(0, size - len(samples)))
    return np.frombuffer(samples, np.float32, size // 4)


def write_wav(path: Path, wave: np.ndarray, sample_rate: int) -> None:
    """Write 16-bit PCM."""
    with atomic_file(path) as partial:
        soundfile.write(partial, wave.clip(-1, 1), sample_rate, subtype="PCM_16", format="WAV")
