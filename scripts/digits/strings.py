"""Joining recordings of single digits into strings, each in one voice."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from qspt.core.files import write_jsonl
from qspt.data import Utterance, write_wav
from qspt.data.audio import resample

RATE = 16_000
FEWEST, MOST = 3, 7  # Digits in a string.
GAP_SECONDS = (0.05, 0.2)
SPEEDS = (0.92, 0.96, 1.0, 1.04, 1.08)  # For training strings, so that one recording gives other codes.


def groups(rows: Iterable[Utterance], random: np.random.Generator) -> Iterator[list[Utterance]]:
    """Each speaker's rows in random order, cut into strings. Up to two rows of each are left over."""
    by_speaker = defaultdict(list)
    for row in rows:
        by_speaker[row.speaker].append(row)
    for own in by_speaker.values():
        left = [own[place] for place in random.permutation(len(own))]
        while len(left) >= FEWEST:
            count = random.integers(FEWEST, MOST + 1)
            yield left[:count]
            left = left[count:]


def write_strings(manifest: Path, rows: Sequence[Utterance], passes: int, vary_speed: bool = False) -> None:
    """Each pass uses each recording once. The result follows from `rows` and the manifest's name."""
    random, records = np.random.default_rng(list(manifest.stem.encode())), list[dict[str, str | None]]()
    waves = {row.id: row.read(RATE) for row in rows}
    for _ in range(passes):
        for group in groups(rows, random):
            gaps = [np.zeros(round(RATE * random.uniform(*GAP_SECONDS)), np.float32) for _ in group]
            wave = np.concatenate([part for gap, row in zip(gaps, group) for part in (gap, waves[row.id])])
            speed = random.choice(SPEEDS) if vary_speed else 1
            name = f"{manifest.stem}-{len(records):05d}"
            file = f"audio/{name}.wav"
            write_wav(manifest.parent / file, resample(wave, round(RATE * speed), RATE), RATE)
            text = " ".join(row.text or "" for row in group)
            records.append({"id": name, "audio_filepath": file, "text": text, "speaker": group[0].speaker})
    write_jsonl(manifest, records)
