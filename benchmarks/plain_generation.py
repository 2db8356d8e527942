"""The baseline for `transcribe` and `speak`: transformers' Mimi, and the batched loop in `plain_slm.py`.

    python benchmarks/plain_generation.py transcribe MODEL AUDIO...
    python benchmarks/plain_generation.py speak MODEL TEXT OUT

Loading the LM and building its prompts are qspt's.
"""

import sys
from pathlib import Path

import numpy as np
import plain_codecs
import soundfile
import torch
from plain_slm import generate_batch

from qspt.core.device import default_device
from qspt.data.tokens import Tokens
from qspt.slm.folder import load_parts, read_config
from qspt.slm.token_model import TokenModel


def generate(model, requests, speech):
    batches = (requests[at : at + model.batch_size] for at in range(0, len(requests), model.batch_size))
    return [row for batch in batches for row in generate_batch(model.network, batch, speech)]


@torch.inference_mode()
def main(job, folder, *given):
    model = TokenModel(load_parts(Path(folder), read_config(folder), default_device()))
    codec = plain_codecs.load("mimi")
    if job == "transcribe":
        tokens = [Tokens(codec.encode(plain_codecs.read(path, codec.sample_rate))[:1]) for path in given]
        for row in generate(model, [next(model._text_requests(item)) for item in tokens], speech=False):
            print(model.tokenizer.decode(row.tolist()))
    else:
        text, out = given
        codes = np.hstack(generate(model, model._speech_requests(text, None), speech=True))
        soundfile.write(out, codec.decode(codes).clip(-1, 1), codec.sample_rate)


if __name__ == "__main__":
    main(*sys.argv[1:])
