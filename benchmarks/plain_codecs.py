"""The baseline for dumps and decoding: stock modules, one file at a time, as a researcher's script has it.

    python benchmarks/plain_codecs.py encode CODEC MANIFEST OUT [PRECISION]
    python benchmarks/plain_codecs.py decode CODEC CODES OUT

Mimi is transformers' own. Q-SPT runs funasr's frontend and the 50 layers that it needs, and transformers'
DAC with the weight norm folded in. Its parts at 6.25 Hz are qspt's own, with no acceleration.
"""

import json
import sys
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch


class PlainMimi:
    sample_rate = 24_000

    def __init__(self, device):
        from transformers import MimiModel

        self.model, self.device = MimiModel.from_pretrained("kyutai/mimi").to(device).eval(), device

    def encode(self, wave, n_q=8):
        wave = torch.tensor(wave, device=self.device)[None, None]
        return self.model.encode(wave, num_quantizers=n_q).audio_codes[0].cpu().numpy()

    def decode(self, codes):
        return (
            self.model.decode(torch.tensor(codes, device=self.device)[None]).audio_values[0, 0].cpu().numpy()
        )


class PlainQspt:
    sample_rate = 16_000

    def __init__(self, folder, device, precision):
        from plain_step import PlainDac
        from safetensors.torch import load_file
        from torch.nn.utils import parametrize

        from qspt.codec.qspt.codec import QsptCodec, build_parts, read_config
        from qspt.codec.qspt.config import InferenceOptions

        saved = read_config(folder)
        model, encoder = build_parts(saved.model, saved.random_seed)
        model.load_state_dict(load_file(Path(folder) / "model.safetensors"))
        self.codec = QsptCodec(model, encoder.to(device), saved, InferenceOptions(precision=precision))
        model.waveform = PlainDac(model.waveform, saved.model.waveform)
        for layer in list(model.modules()):
            if parametrize.is_parametrized(layer):
                parametrize.remove_parametrizations(layer, "weight")
        model.to(device).eval()
        self.encoder, self.codec.encoder_output = encoder, self.sensevoice

    @cached_property
    def frontend(self):
        """Decoding does without this slow import."""
        from funasr.frontends.wav_frontend import WavFrontend

        frontend = WavFrontend(lfr_m=7, lfr_n=6, dither=0.0)
        frontend.cmvn = self.encoder.cmvn.cpu()
        return frontend

    def sensevoice(self, waves):
        prompt = self.encoder.embed.weight[[0, 1, 2, 15]]
        stacks, _ = self.frontend(torch.tensor(waves[0])[None], [len(waves[0])])
        x = torch.cat([prompt[None], stacks.to(prompt)], dim=1)
        return [self.encoder.encoder(x, torch.tensor([x.shape[1]], device=x.device))[0][0, 4:].float()]

    def encode(self, wave):
        return self.codec.encode_waves([wave], 8)[0].codes

    def decode(self, codes):
        from qspt.data.tokens import Tokens

        return self.codec.decode_tokens([Tokens(codes)])[0]


def load(name, precision="fp32"):
    torch.backends.cudnn.conv.fp32_precision = "ieee"  # As in qspt, for equal results.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return PlainMimi(device) if name == "mimi" else PlainQspt(name, device, precision)


def read(path, rate):
    wave, own_rate = soundfile.read(path, dtype="float32")
    return wave if own_rate == rate else soxr.resample(wave, own_rate, rate)


def main(job, name, source, out, precision="fp32"):
    codec, out = load(name, precision), Path(out)
    out.mkdir()
    with torch.inference_mode():
        if job == "encode":
            rows = map(json.loads, Path(source).read_text().splitlines())
            codes = {row["id"]: codec.encode(read(row["audio_filepath"], codec.sample_rate)) for row in rows}
            np.savez(out / "codes.npz", **codes)
        else:
            for key, codes in np.load(source).items():
                soundfile.write(out / f"{key}.wav", codec.decode(codes).clip(-1, 1), codec.sample_rate)


if __name__ == "__main__":
    main(*sys.argv[1:])
