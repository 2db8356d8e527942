"""Joining recordings of single digits into strings, each in one voice."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from qspt.core.files import write_jsonl
from qspt.data import Utterance, write_wav
from qspt.data.audio import resample
from qspt.data.token_dataset import TokenRow

RATE = 16_000
FEWEST, MOST = 3, 7  # Digits in a string.
GAP_SECONDS = (0.05, 0.2)
SPEEDS = (0.92, 0.96, 1.0, 1.04, 1.08)  # For training strings, so that one recording gives other codes.


def groups[Row: (Utterance, TokenRow)](
    rows: Iterable[Row], random: np.random.Generator
) -> Iterator[list[Row]]:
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


def write_strings(
    manifest: Path, rows: Sequence[Utterance], passes: int, vary_speed: bool = False
) -> dict[str, np.ndarray]:
    """Each pass uses each recording once. The result follows from `rows` and the manifest's name.

    Returns each string's id with the middles of the gaps between its digits, in seconds.
    """
    random = np.random.default_rng(list(manifest.stem.encode()))
    waves = {row.id: row.read(RATE) for row in rows}
    records, cuts = [], dict[str, np.ndarray]()
    for _ in range(passes):
        for group in groups(rows, random):
            gaps = [np.zeros(round(RATE * random.uniform(*GAP_SECONDS)), np.float32) for _ in group]
            parts = [part for gap, row in zip(gaps, group) for part in (gap, waves[row.id])]
            rate = round(RATE * (random.choice(SPEEDS) if vary_speed else 1))
            name = f"{manifest.stem}-{len(cuts):05d}"
            file, text = f"audio/{name}.wav", " ".join(row.text or "" for row in group)
            write_wav(manifest.parent / file, resample(np.concatenate(parts), rate, RATE), RATE)
            records.append({"id": name, "audio_filepath": file, "text": text, "speaker": group[0].speaker})
            lengths = np.array([len(part) for part in parts])
            cuts[name] = (lengths.cumsum() - lengths / 2)[2::2] / rate
    write_jsonl(manifest, records)
    return cuts
