import io
import re
from contextlib import closing

import numpy as np
import pytest
import soundfile
from pesq import pesq
from PIL import Image
from pystoi import stoi
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qspt.codec import load_codec
from qspt.codec.training.config import LossWeights
from qspt.data.audio import resample
from qspt.data.corpus import open_corpus
from qspt.scripts.validation_scores import ValidationScores


def events(run):
    return EventAccumulator(str(run / "logs" / "qspt")).Reload()


def test_validation_and_tensorboard_show_the_exported_codec(train, held_out, metrics, tmp_path):
    status, out, err = train(tmp_path, "--valid", held_out, "loop.trackers=[tensorboard]")
    assert (status, out) == (0, "")
    assert re.search(r"2/2 \[\d+:\d+<\d+:\d+", err), "the bar shows the time spent and the time left"
    board, (*trained, valid) = events(tmp_path), metrics(tmp_path)
    usage = [f"usage/stream_{stream}" for stream in (1, 2, 3)]
    losses = LossWeights.model_fields.keys() - {"latent"}
    for name in (f"train/{name}" for name in [*losses, "discriminator", "loss", *usage]):
        assert [event.value for event in board.Scalars(name)] == pytest.approx([row[name] for row in trained])
    for name in (f"valid/{name}" for name in ["mel", "mel_first_stream", "text", "stoi", "pesq_wb", *usage]):
        assert [(e.step, e.value) for e in board.Scalars(name)] == [(2, pytest.approx(valid[name]))]

    codec, waves = load_codec(tmp_path, "cpu"), [row.read(16_000) for row in open_corpus(held_out)]
    tokens = codec.encode(waves, 16_000)
    decoded = codec.decode(tokens)
    shown = {"original": waves[0], "all_streams": decoded[0], "first_stream": codec.decode(tokens, n_q=1)[0]}
    for kind, wave in shown.items():
        [audio], [image] = board.Audio(f"clip_1/{kind}"), board.Images(f"clip_1/{kind}_spectrogram")
        assert soundfile.read(io.BytesIO(audio.encoded_audio_string))[0] == pytest.approx(wave, abs=2e-4)
        pixels = np.asarray(Image.open(io.BytesIO(image.encoded_image_string)))
        assert len(pixels) == 80 and pixels.std() > 1

    for stream, size in enumerate(codec.codebook_sizes):
        used = {code for item in tokens for code in item.codes[stream]}
        assert valid[f"valid/usage/stream_{stream + 1}"] == pytest.approx(len(used) / size)
    lengths = [len(wave) for wave in waves]
    scores = [stoi(wave, made, 16_000) for wave, made in zip(waves[:3], decoded)]
    assert valid["valid/stoi"] == pytest.approx(np.average(scores, weights=lengths[:3]), abs=1e-3)
    assert valid["valid/stoi_unscored"] == pytest.approx(lengths[3] / sum(lengths))


def test_steps_that_are_redone_appear_once(train, metrics, tmp_path):
    words = ["loop.trackers=[tensorboard]", "loop.save_every=1", "--steps", 2]
    assert train(tmp_path, *words)[0] == 0
    (tmp_path / "checkpoints" / "step-00000002").rename(tmp_path / "moved away")
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 3, "train/lo')
    assert train(tmp_path, *words)[0] == 0
    assert [row["step"] for row in metrics(tmp_path)] == [1, 2]
    assert [event.step for event in events(tmp_path).Scalars("train/mel")] == [1, 2]


def test_scores_are_the_libraries_and_a_failed_one_is_counted(held_out):
    wave = next(iter(open_corpus(held_out))).read(16_000)
    noisy = wave + np.random.default_rng(0).normal(0, 0.02, len(wave)).astype(np.float32)
    expected = {"stoi": stoi(wave, noisy, 16_000), "pesq_wb": pesq(16_000, wave, noisy, "wb")}
    expected |= {"stoi_unscored": 0, "pesq_wb_unscored": 0}
    with closing(ValidationScores()) as score:
        assert score(wave, noisy * np.nan, 16_000) == {"stoi_unscored": 1, "pesq_wb_unscored": 1}
        assert score(wave, noisy, 16_000) == pytest.approx(expected)
        faster = [resample(signal, 16_000, 24_000) for signal in (wave, noisy)]
        assert score(*faster, 24_000) == pytest.approx(expected, abs=0.05)
