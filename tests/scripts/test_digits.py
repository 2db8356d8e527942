import json

import numpy as np

from qspt.data import open_corpus, write_wav
from qspt.data.token_dataset import TokenDataset
from qspt.data.utterance import Utterance
from qspt.scripts.digits import __main__ as recipe
from qspt.scripts.digits.strings import RATE, write_strings


def test_strings_keep_one_voice_and_their_cuts_lie_between_the_words(tmp_path):
    rows = [Utterance(str(n), str(tmp_path / f"{n}.wav"), str(n), "ab"[n % 2]) for n in range(1, 41)]
    for row in rows:  # A recording's level is its word.
        write_wav(tmp_path / f"{row.id}.wav", np.full(3000 + 100 * int(row.id), int(row.id) / 64), RATE)
    cuts = write_strings(tmp_path / "strings" / "train.jsonl", rows, 2, vary_speed=True)
    strings = list(open_corpus(tmp_path / "strings" / "train.jsonl"))
    assert sum(len(row.text.split()) for row in strings) >= 2 * (40 - 4)
    for row in strings:
        words, wave, at = list(map(int, row.text.split())), row.read(RATE), (cuts[row.id] * RATE).astype(int)
        assert 3 <= len(words) <= 7 and {"ab"[word % 2] for word in words} == {row.speaker}
        assert np.abs(wave[at]).max() < 0.002
        assert [round(64 * np.median(part[part > 0.01])) for part in np.split(wave, at)] == words


def test_the_recipe_runs_to_a_report_and_splices_whole_digits(make_corpus, tmp_path, monkeypatch):
    for split, count in (("train", 9), ("test", 3)):
        manifest = make_corpus(tmp_path, [0.3] * count, prefix=split)
        rows = [json.loads(line) for line in manifest.read_text().splitlines()]
        lines = [json.dumps({**row, "text": row["text"].split()[0], "speaker": "s"}) for row in rows]
        manifest.rename(tmp_path / f"{split}.jsonl").write_text("\n".join(lines))
    for name, value in {"VALID_EVERY": 3, "TRAIN_PASSES": 1, "TEST_PASSES": 1}.items():
        monkeypatch.setattr(recipe, name, value)
    out = tmp_path / "out"
    assert (
        recipe.run(
            str(tmp_path),
            out,
            ["loop.steps=2", "scratch.layers=1", "loop.valid_clips=0", "loop.fast_kernels=false"],
            False,
        )
        == 0
    )
    assert "qspt-mini" in (out / "report" / "index.html").read_text()
    real, spliced = (list(TokenDataset(out / f"tokens-{name}")) for name in ("train", "spliced"))
    assert len({row.text for row in spliced}) > 10 * len(real)
    frames = {tuple(frame) for row in real for frame in row.tokens.codes.T}
    assert {tuple(frame) for row in spliced for frame in row.tokens.codes.T} == frames
