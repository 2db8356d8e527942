"""The baseline for `transcribe` and `speak`: transformers' Mimi, and the batched loop in `plain_slm.py`.

    python benchmarks/plain_generation.py transcribe MODEL AUDIO...
    python benchmarks/plain_generation.py speak MODEL TEXT OUT

The loop is sorted by length. Its kernels, its prompts and the loading of the LM are qspt's.
"""

import sys
from pathlib import Path

import numpy as np
import plain_codecs
import soundfile
import torch
from plain_slm import generate_all

from qspt.core.device import default_device
from qspt.core.onednn import use_onednn
from qspt.data.tokens import Tokens
from qspt.slm.folder import load_parts, read_config
from qspt.slm.token_model import TokenModel


def generate(model, requests, speech):
    use_onednn(model.network)
    return generate_all(model.network, requests, speech, model.batch_size, by_length=True, kernels=True)


@torch.inference_mode()
def run(job, model, codec, given):
    if job == "transcribe":
        tokens = [Tokens(codec.encode(plain_codecs.read(path, codec.sample_rate), 1)) for path in given]
        for row in generate(model, [next(model._text_requests(item)) for item in tokens], speech=False):
            print(model.tokenizer.decode(row.tolist()))
    else:
        text, out = given
        codes = np.hstack(generate(model, model._speech_requests(text, None), speech=True))
        soundfile.write(out, codec.decode(codes).clip(-1, 1), codec.sample_rate)


def main(job, folder, *given):
    model = TokenModel(load_parts(Path(folder), read_config(folder), default_device()))
    run(job, model, plain_codecs.load("mimi"), given)


if __name__ == "__main__":
    main(*sys.argv[1:])
