import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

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


class OneFileHub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"X-Repo-Commit": "a" * 40, "ETag": "b" * 40, "Content-Length": "2"}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(b"{}")


def test_a_timeout_of_years_still_downloads(tmp_path):
    code = "from qspt.core.hub import model_file; print(model_file('our/model', 'config.json').read_text())"
    with HTTPServer(("127.0.0.1", 0), OneFileHub) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_CACHE": str(tmp_path)}
        env |= {"HF_HUB_ETAG_TIMEOUT": str(10**9), "HF_HUB_OFFLINE": "0", "NO_PROXY": "127.0.0.1"}
        env |= {"HF_HOME": str(tmp_path), "HF_TOKEN": ""}
        done = subprocess.run(
            [sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True
        )
        server.shutdown()
    assert done.stdout == "{}\n", done.stderr
