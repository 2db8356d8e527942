"""Each adapter against its peer's own code, with random weights. See docs/other-codecs.md."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from qspt.codec import Tokens, load_codec
from qspt.core.errors import InputError

# Sample rate, the first two codebook sizes, and options relative to the folder of `direct_calls.py`'s output.
PEERS = {
    "flexicodec": (
        16_000,
        (32_768, 4096),
        {"checkpoint": "codec.safetensors", "config": "config.yaml", "sensevoice": "sensevoice"},
    ),
    "dualcodec": (24_000, (16_384, 4096), {"checkpoint": ".", "w2v": "w2v"}),
    "lm-spt": (24_000, (16_384, 4096), {"checkpoint": "."}),
    "omnicodec": (
        24_000,
        (2048, 2048),
        {
            "checkpoint": "omnicodec.pth",
            "config": "config.yaml",
            "qwen": "ckpt/pretrain_model/Qwen3AuTEncoder",
        },
    ),
}
# For each load that the peer makes without checking: the file, and part of a key that inference needs.
UNCHECKED = {
    "flexicodec": [("codec.safetensors", "dac.decoder."), ("sensevoice/model.pt", "encoders0.")],
    "dualcodec": [("w2v/model.safetensors", "layers.3.")],
    "omnicodec": [
        ("omnicodec.pth", "decoder."),
        (f"{PEERS['omnicodec'][2]['qwen']}/model.safetensors", "layers.0."),
    ],
}


def variable(name):
    return os.environ.get(name) or pytest.skip(f"{name} is not set")


class Peer:
    def __init__(self, name, folder):
        python = variable(f"QSPT_TEST_{name.replace('-', '').upper()}")
        more = {"checkout": variable("QSPT_TEST_OMNICODEC_CHECKOUT")} if name == "omnicodec" else {}
        self.name, self.folder, (self.rate, self.sizes, files) = name, folder, PEERS[name]
        time = np.arange(round(1.53 * self.rate)) / self.rate
        noise = np.random.default_rng(0).normal(0, 0.05, len(time)) * (time % 0.5 > 0.3)
        self.wave = (0.3 * np.sin(2 * np.pi * (150 + 400 * time) * time) + noise).astype(np.float32)
        np.save(folder / "wave.npy", self.wave)
        script = Path(__file__).with_name("direct_calls.py")
        subprocess.run([python, script, name, folder, *more.values()], check=True)
        self.expected = dict(np.load(folder / "expected.npz"))
        if name == "flexicodec":
            more["threshold"] = float(self.expected["threshold"])
        self.options = {"python": python, **{key: folder / file for key, file in files.items()}, **more}
        self.codec = self.load()

    def load(self):
        return load_codec(self.name, "cpu", **self.options)


@pytest.fixture(scope="module", params=PEERS)
def peer(request, tmp_path_factory):
    made = Peer(request.param, tmp_path_factory.mktemp(request.param))
    yield made
    made.codec.close()


def test_tokens_and_sound_are_the_peers_own(peer):
    codec, expected = peer.codec, peer.expected
    assert (codec.sample_rate, codec.codebook_sizes[:2]) == (peer.rate, peer.sizes)
    assert len(np.unique(expected["codes"][0])) > 1 and len(np.unique(expected["codes"][-1])) > 1
    for n_q, key in [(8, "from_eight"), (1, "from_one")]:
        [tokens] = codec.encode([peer.wave], peer.rate, n_q)
        np.testing.assert_array_equal(tokens.codes, expected["codes"][:n_q])
        if peer.name == "flexicodec":
            assert codec.max_frame_length == 8 and len(set(expected["lengths"])) > 1
            np.testing.assert_array_equal(tokens.frame_lengths, expected["lengths"])
        [wave], direct = codec.decode([tokens]), expected[key].ravel()[: len(peer.wave)]
        assert len(wave) == len(peer.wave) and len(direct) > len(wave) - 0.16 * peer.rate
        np.testing.assert_allclose(wave[: len(direct)], direct, atol=1e-5)
    assert not np.allclose(
        expected["from_one"].ravel()[: peer.rate], expected["from_eight"].ravel()[: peer.rate], atol=1e-4
    )


def test_one_sample_and_one_frame_are_enough(peer):
    [tokens] = peer.codec.encode([peer.wave[5:6]], peer.rate)
    first = Tokens(tokens.codes[:, :1], None, np.ones(1, int) if peer.name == "flexicodec" else None)
    sample, frame = peer.codec.decode([tokens, first])
    assert len(sample) == 1 and len(frame) == pytest.approx(peer.rate / 12.5, abs=20)


def test_long_audio_keeps_its_frames(peer):
    if peer.name in ("dualcodec", "lm-spt"):
        pytest.skip("slow at the size that the package fixes")
    [tokens] = peer.codec.encode([np.resize(peer.wave, 42 * peer.rate)], peer.rate)
    frames = tokens.codes.shape[1] if tokens.frame_lengths is None else tokens.frame_lengths.sum()
    assert 42 * 12.5 - 1 <= frames <= 42 * 12.5
    assert peer.codec.windowing.whole == {"flexicodec": 40, "omnicodec": 30}[peer.name] * 12.5


def test_another_process_has_the_same_fingerprint_and_installs_nothing(peer, tmp_path, monkeypatch):
    (tmp_path / "pip").write_text(f"#!/bin/sh\ntouch '{tmp_path}/ran'\n")
    (tmp_path / "pip").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    if peer.name == "flexicodec":
        (peer.folder / "sensevoice" / "requirements.txt").touch()
    assert peer.load().fingerprint == peer.codec.fingerprint
    assert not (tmp_path / "ran").exists()


def test_a_weight_that_the_peer_would_leave_random_is_an_error(peer):
    for file, part in UNCHECKED.get(peer.name) or pytest.skip("its own loading is strict"):
        path, aside = peer.folder / file, peer.folder / "whole"
        read, write = (load_file, save_file) if path.suffix == ".safetensors" else (torch.load, torch.save)
        state = read(path)
        del state[next(key for key in state if part in key)]
        path.rename(aside)
        write(state, path)
        try:
            with pytest.raises(InputError, match=f"lacks 1 weights, such as .*{part}"):
                peer.load()
        finally:
            aside.replace(path)
