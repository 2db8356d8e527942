"""Where a transcript departs from the text, word by word."""

from itertools import groupby
from typing import NamedTuple

import jiwer

from qspt.eval.metrics.wer import plain_text


class Stretch(NamedTuple):
    """Words of the text, and what was heard in their place. The two are equal where nothing is wrong."""

    said: str
    heard: str


def word_differences(text: str, hypothesis: str) -> list[Stretch]:
    """The alignment that `wer` counts, with neighbouring errors as one stretch."""
    edits = jiwer.process_words(plain_text(text), plain_text(hypothesis))
    said, heard = edits.references[0], edits.hypotheses[0]
    stretches = []
    for _, run in groupby(edits.alignments[0], lambda chunk: chunk.type == "equal"):
        chunks = list(run)
        words = said[chunks[0].ref_start_idx : chunks[-1].ref_end_idx]
        instead = heard[chunks[0].hyp_start_idx : chunks[-1].hyp_end_idx]
        stretches.append(Stretch(" ".join(words), " ".join(instead)))
    return stretches
