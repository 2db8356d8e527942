"""More training strings with no more encoding: the digits' tokens, cut apart and joined in new orders.

On a few thousand strings alone, a model learns each by heart in place of following the text.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from qspt.data.token_dataset import TokenDataset, TokenRow, describe_split, write_metadata, write_shard
from qspt.data.tokens import Tokens
from qspt.scripts.digits.strings import groups


def single_digits(
    rows: Iterable[TokenRow], cuts: Mapping[str, np.ndarray], rate: float
) -> Iterator[TokenRow]:
    for row in rows:
        pieces = np.split(row.tokens.codes, np.rint(cuts[row.id] * rate).astype(int), axis=1)
        for word, codes in zip((row.text or "").split(), pieces, strict=True):
            if codes.size:
                yield TokenRow(row.id, word, row.speaker, codes.shape[1] / rate, Tokens(codes))


def write_spliced(dataset: TokenDataset, cuts: Mapping[str, np.ndarray], passes: int, out: Path) -> None:
    """The strings of `dataset`, and each of their digits in `passes` more."""
    rows, random = list(dataset), np.random.default_rng(0)
    digits = list(single_digits(rows, cuts, dataset.info.codec.frame_rate))
    for _ in range(passes):
        for group in groups(digits, random):
            text, seconds = " ".join(row.text or "" for row in group), sum(row.duration for row in group)
            tokens = Tokens(np.hstack([row.tokens.codes for row in group]))
            rows.append(TokenRow(f"spliced-{len(rows)}", text, group[0].speaker, seconds, tokens))
    write_shard(out / "train.parquet", rows)
    splits = {"train": describe_split(out, [out / "train.parquet"])}
    write_metadata(out, dataset.info.model_copy(update={"splits": splits}))
