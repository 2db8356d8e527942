"""Where a transcript departs from the text, word by word."""

from typing import NamedTuple

import jiwer

from qspt.eval.metrics.wer import plain_text


class Stretch(NamedTuple):
    """Words of the text, and what was heard in their place. The two are equal where nothing is wrong."""

    said: str
    heard: str


def word_differences(text: str, hypothesis: str) -> list[Stretch]:
    """The alignment that `wer` counts."""
    edits = jiwer.process_words(plain_text(text), plain_text(hypothesis))
    said, heard = edits.references[0], edits.hypotheses[0]
    return [
        Stretch(
            " ".join(said[c.ref_start_idx : c.ref_end_idx]), " ".join(heard[c.hyp_start_idx : c.hyp_end_idx])
        )
        for c in edits.alignments[0]
    ]
