import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch

from qspt.core.errors import InputError
from qspt.data import Utterance, write_wav
from qspt.data.token_dataset import TokenDataset
from qspt.slm import Sampling, SpeechLM, describe_model


@pytest.fixture
def model(memorised, level_codec):
    return SpeechLM.from_pretrained(memorised, level_codec)


@pytest.fixture
def rows(tokens):
    return list(TokenDataset(tokens))


def test_memorised_rows_come_back_in_the_order_asked(model, rows):
    model.batch_size = 4
    waves = model.codec.decode([row.tokens for row in rows])
    assert model.transcribe(waves, 40) == [row.text.lower() for row in rows]
    for row, speech in zip(rows, model.speak([row.text for row in rows], Sampling(temperature=0))):
        assert np.array_equal(speech.tokens.codes, row.tokens.codes)
        assert np.array_equal(speech.tokens.frame_lengths, row.tokens.frame_lengths)
        assert speech.stop_reason == "end"


def test_commands_give_a_row_back_in_new_processes(model, rows, level_codec, tmp_path):
    def run(*words):
        command = [sys.executable, "-m", "qspt.scripts", *map(str, words), "--codec", level_codec]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    model.save_pretrained(tmp_path / "copy")
    waves = model.codec.decode([row.tokens for row in rows])
    assert run("speak", tmp_path / "copy", "FOUR five  six", "--out", tmp_path / "a.wav", "--top-k", 1) == ""
    assert np.array_equal(soundfile.read(tmp_path / "a.wav")[0], waves[2])
    write_wav(tmp_path / "b=1.wav", waves[3], 40)
    printed = run(
        "transcribe", tmp_path / "copy", tmp_path / "a.wav", tmp_path / "b=1.wav", "max_frame_length=4"
    )
    assert printed == "four five six\nseven <|end|> eight\n"


def test_validation_loss_is_logged_by_task(memorised, metrics):
    last = metrics(memorised)[-1]
    assert last["valid/asr_loss"] < 0.1 and last["valid/tts_loss"] < 0.1
    assert last["valid/asr_wer"] == 0


def test_caps_follow_the_input_and_commands_report_them(qspt, model, level_codec, tmp_path):
    model.network.audio_heads[0].bias.data[model.config.layout.speech_end] = -1e4
    model.network.lm.model.norm.weight.data.zero_()  # All tokens tie, and the first of them wins.
    model.config = model.config.model_copy(
        update={"layout": model.config.layout.model_copy(update={"text_end": 1})}
    )
    short, long = model.speak(["two", "two " * 9])
    assert short.stop_reason == long.stop_reason == "length"
    assert len(long.wave) > 1.5 * len(short.wave)
    model.save_pretrained(tmp_path)
    assert describe_model(tmp_path)["fingerprint"] != model.fingerprint
    status, _, err = qspt("speak", tmp_path, "two", "--out", tmp_path / "a.wav", "--codec", level_codec)
    assert status == 0 and "cut off" in err
    status, _, err = qspt("transcribe", tmp_path, tmp_path / "a.wav", "--codec", level_codec)
    assert status == 0 and "a.wav was cut off" in err


def test_generation_stays_within_the_lms_positions(model):
    model.network.lm.config.max_position_embeddings = 12
    model.config = model.config.model_copy(update={"longest_text": 99})
    model.network.audio_heads[0].bias.data[model.config.layout.speech_end] = -1e4
    [speech] = model.speak(["two"])
    assert (speech.tokens.codes.shape[1], speech.stop_reason) == (6, "length")
    with pytest.raises(InputError, match="too long"):
        model.speak(["two " * 9])


def test_training_rows_are_known_by_id_and_text_together(model, rows):
    asked = [Utterance(row.id, "", row.text.upper()) for row in rows]
    asked += [Utterance("1", "", "another corpus"), Utterance("new", "", "three"), Utterance("2", "")]
    assert model.trained_on(asked) == [row.id for row in rows]


def test_description_needs_no_weights(model, memorised, tmp_path):
    shutil.copy(memorised / "config.json", tmp_path)
    facts = json.loads(json.dumps(describe_model(tmp_path)))
    assert facts["parameters"] == sum(weight.numel() for weight in model.network.parameters())
    assert (facts["fingerprint"], facts["codec_fingerprint"]) == (model.fingerprint, model.codec.fingerprint)
    assert (facts["steps"], facts["duration_head"], facts["random_init"]) == (200, True, False)


def test_misused_arguments_are_input_errors(model):
    with pytest.raises(InputError, match="list of texts"):
        model.speak("one")
    with pytest.raises(InputError, match="list of files"):
        model.transcribe("clip.wav")
    with pytest.raises(InputError, match="sample_rate"):
        model.transcribe([np.zeros(8)])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["transcribe", "nowhere", "a.wav"], "nowhere: no such folder"),
        (["transcribe", ".", "a.wav"], "not a speech LM"),
        (["transcribe", "model", "b.wav"], "b.wav: no such file"),
        (["transcribe", "model", "a.wav", "max_frame_length=2"], "fingerprint"),
        (["transcribe", "cut", "a.wav"], "can't load the speech LM 'cut'"),
        (["speak", "model", " ", "--out", "b.wav"], "no text"),
        (["speak", "model", "caf\udce9", "--out", "b.wav"], "not valid UTF-8"),
        (["speak", "model", "one", "--out", "b.mp3"], ".wav file"),
        (["speak", "model", "one", "--out", "a.wav/b.wav"], "can't write"),
        (["speak", "model", "one", "--out", "b.wav", "--top-k", "0"], "top_k"),
    ],
)
def test_bad_input_gets_one_message(qspt, memorised, level_codec, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    write_wav(tmp_path / "a.wav", np.zeros(8), 40)
    (tmp_path / "model").symlink_to(memorised)
    weights = shutil.copytree(memorised, tmp_path / "cut") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    status, out, err = qspt(*words, "--codec", level_codec)
    assert (status, out) == (2, "")
    assert message in err and len(err.splitlines()) == 1


def test_a_stored_factory_is_not_run_unasked(memorised):
    with pytest.raises(InputError, match="give it again"):
        SpeechLM.from_pretrained(memorised)


def test_generation_takes_fewer_rows_when_memory_runs_out(model, rows):
    def limit(_, __, given):
        if given["inputs_embeds"].shape[0] > 2:
            raise torch.OutOfMemoryError

    model.network.lm.register_forward_pre_hook(limit, with_kwargs=True)
    heard = model.transcribe_tokens([row.tokens for row in rows])
    assert [text for text, _ in heard] == [row.text.lower() for row in rows] and model.batch_size <= 2
