import re
from pathlib import Path

import numpy as np
import soundfile

from qspt.codec import load_codec
from qspt.data.token_dataset import TokenDataset

PAGE = Path(__file__).resolve().parents[2] / "docs" / "other-codecs.md"


def test_the_documented_codec_tokenizes_and_decodes(qspt, tmp_path, monkeypatch, make_corpus):
    [code] = re.findall(r"```python\n(.*?)```", PAGE.read_text().partition("## Your own codec")[2], re.S)
    assert len(code.splitlines()) <= 25
    (tmp_path / "my_codec.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    corpus, codec = make_corpus(tmp_path / "corpus", [0.333]), ("--codec", "my_codec:Tones")
    tone = 0.5 * np.sin(2 * np.pi * 500 * np.arange(5328) / 16_000)
    soundfile.write(tmp_path / "corpus" / "clip0.wav", tone, 16_000)

    assert qspt("tokenize", corpus, *codec, "--out", tmp_path / "tokens")[0] == 0
    [row] = TokenDataset(tmp_path / "tokens")
    assert row.tokens.codes.shape == (2, 34) and (row.tokens.codes[1] == 5).all()
    for n_q in (1, 2):
        assert qspt("decode", tmp_path / "tokens", *codec, "--n-q", n_q, "--out", tmp_path / str(n_q))[0] == 0
    np.testing.assert_allclose(soundfile.read(tmp_path / "2" / "clip0.wav")[0], tone, atol=0.08)
    assert soundfile.info(tmp_path / "1" / "clip0.wav").frames == len(tone)


def test_a_label_has_the_options_but_not_the_folders_above(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    codec = load_codec("toy_codec:Toy", gain=2)
    codec.name = "/runs/second"
    assert codec.label == "second gain=2"
