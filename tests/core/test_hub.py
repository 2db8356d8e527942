import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import GPT2Config, GPT2Model

from qspt.core.errors import InputError, loading, require
from qspt.core.hub import load_pretrained


def test_a_missing_weight_is_an_error_unless_it_is_unused(tmp_path, capsys):
    model = GPT2Model(GPT2Config(vocab_size=8, n_positions=8, n_embd=8, n_layer=1, n_head=1))
    model.save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["ln_f.bias"]
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    capsys.readouterr()
    with pytest.raises(ValueError, match=r"lacks 1 weights, such as ln_f\.bias"):
        load_pretrained(GPT2Model, str(tmp_path))
    assert torch.equal(
        load_pretrained(GPT2Model, str(tmp_path), unused=["ln_f.bias"]).wte.weight, model.wte.weight
    )
    assert capsys.readouterr().err == ""


def test_a_model_that_cannot_load_is_named_with_its_option(tmp_path):
    with pytest.raises(InputError) as caught, loading("judge", "j", "--asr-judge"):
        load_pretrained(GPT2Model, str(tmp_path))
    assert str(caught.value) == (
        "can't load the judge 'j': the folder has no config.json. Name another with --asr-judge."
    )


def test_a_missing_library_names_its_extra():
    with pytest.raises(InputError, match=r"pip install 'qspt\[speaker\]'"):
        require("qspt.no_such_library", "speaker")
