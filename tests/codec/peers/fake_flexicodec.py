"""Stands in for `flexicodec.infer`, with its calls. A clip's first sample can ask for trouble."""

import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace as Group

import torch

RAISES, CRASHES, HANGS = 0.25, 0.5, 0.75
HOP = 1280


class Model(torch.nn.Module):
    """A token covers two frames, or one at a threshold of 1. Its codes are its loudness, plus the stream."""

    sample_rate, use_similarity_alignment, max_tokens_per_group = 16_000, True, 8
    dac = Group(hop_length=HOP, codebook_size=32, n_codebooks=2)
    semantic_vq = Group(fsq=Group(codebook_size=16))

    def __init__(self):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.rand(3))
        self.semantic_model = torch.nn.Module()

    def decode_from_codes(self, semantic_codes, acoustic_codes, token_lengths):
        streams = 1 if acoustic_codes is None else 1 + acoustic_codes.shape[1]
        return (semantic_codes / 16 / streams).repeat_interleave(token_lengths[0] * HOP, dim=2)


def prepare_model(sensevoice_small_path, device, ckpt_path, config_path):
    model = Model()
    model.load_state_dict(torch.load(ckpt_path), strict=False)
    return {"model": model, "feature_extractor": Group(frontend=Group(dither=1.0))}


def encode_flexicodec(audio, model, sample_rate, num_quantizers, merging_threshold):
    print('{"values": {}, "sizes": {}}')
    os.write(1, b"\xff\n")
    if audio[0, 0] == RAISES:
        raise RuntimeError("shapes differ")
    if audio[0, 0] == CRASHES:
        print("last words")
        os.kill(os.getpid(), signal.SIGKILL)
    if audio[0, 0] == HANGS:
        Path(os.environ["FAKE_PEER_BUSY"]).touch()
        time.sleep(60)
    audio = audio + model["feature_extractor"].frontend.dither * torch.rand_like(audio)
    spans = audio[0, : audio.shape[1] // HOP * HOP].split(HOP if merging_threshold == 1 else 2 * HOP)
    loudness = torch.stack([(16 * span.abs().max()).long().clamp(max=15) for span in spans])
    codes = (loudness + torch.arange(num_quantizers)[:, None])[None]
    return {
        "semantic_codes": codes[:, :1],
        "acoustic_codes": codes[:, 1:] if num_quantizers > 1 else None,
        "token_lengths": torch.tensor([[len(span) // HOP for span in spans]]),
    }
