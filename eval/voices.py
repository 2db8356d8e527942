"""Choosing the voice prompt that a speech LM gets for each text."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from qspt.core.errors import InputError
from qspt.data.utterance import Utterance
from qspt.eval.cache import json_digest, wave_digest
from qspt.eval.scorer import read_recording

SAME_SPEAKER = "same-speaker"


class Voices(NamedTuple):
    prompts: dict[str, Utterance]  # By the id of the text.
    protocol: dict[str, Any]


def choose_voices(rows: Sequence[Utterance], voice: str | Path) -> Voices:
    """`voice` is a file for every text, or "same-speaker"."""
    if voice != SAME_SPEAKER:
        prompt = Utterance("voice", str(voice))
        digest = wave_digest(read_recording(prompt))[:16]
        return Voices({row.id: prompt for row in rows}, {"choice": "one file", "digest": digest})
    prompts = _same_speaker(rows)
    digest = json_digest({text: prompt.id for text, prompt in prompts.items()})[:16]
    return Voices(prompts, {"choice": "another utterance of the speaker", "digest": digest})


def _same_speaker(rows: Sequence[Utterance]) -> dict[str, Utterance]:
    """Each speaker's rows stand in a ring, shuffled by their ids alone, and each takes the next."""
    rings = defaultdict(list)
    for row in sorted(rows, key=lambda row: hashlib.sha256(row.id.encode()).digest()):
        rings[row.speaker].append(row)
    for speaker, ring in rings.items():
        if speaker is None or len(ring) < 2:
            cause = "names no speaker" if speaker is None else "is its speaker's only utterance"
            raise InputError(f"'{ring[0].id}' {cause}, so --voice {SAME_SPEAKER} has no prompt for it")
    return {
        row.id: ring[(place + 1) % len(ring)] for ring in rings.values() for place, row in enumerate(ring)
    }
