import numpy as np
import pytest
import torch

from qspt.codec.qspt.config import DacConfig
from qspt.codec.qspt.dac import DacPair
from qspt.core.onednn import FEW_USES


@pytest.mark.parametrize("overlay", ["", "+similarity-merging"])
def test_long_audio_goes_through_in_windows_of_under_30_s(small, make_codec, make_wave, overlay, monkeypatch):
    codec, wave, heard = make_codec(small(f"tiny{overlay}")), make_wave(41 * 16_000 + 1), []
    encode = codec.encode_waves
    monkeypatch.setattr(codec, "encode_waves", lambda waves, n_q: heard.extend(waves) or encode(waves, n_q))
    [tokens] = codec.encode([wave], 16_000)
    assert [len(window) for window in heard] == [(144 + 20) * 2560, len(wave) - (144 - 20) * 2560]
    if overlay:
        assert tokens.frame_lengths.sum() == 513 and len(tokens.frame_lengths) == tokens.codes.shape[1]
    else:
        second = codec.encode([heard[1]], 16_000)[0].codes
        assert tokens.codes.shape == (8, 257) and np.array_equal(tokens.codes[:, 144:], second[:, 20:])
    [decoded] = codec.decode([tokens])
    assert len(decoded) == len(wave) and np.isfinite(decoded).all()


@pytest.mark.parametrize("strides", [(4, 4, 5, 8, 2), (10, 8, 16), (5,)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-4)])
def test_inference_in_pieces_equals_the_whole_pass(shaken, make_wave, strides, dtype, tolerance):
    pair = shaken(DacPair(DacConfig(encoder_width=2, decoder_width=64, strides=strides), 6)).to(dtype)
    waves = [torch.tensor(make_wave(samples)).to(dtype) for samples in (30_001, 700)]
    with torch.no_grad():
        features = pair.encode(waves)
        wanted = [*features, *pair.decode(features)]
    with torch.inference_mode():
        ours = [*pair.encode(waves), *pair.decode(features)]
    torch.testing.assert_close(ours, wanted, atol=tolerance, rtol=tolerance)


def test_inference_follows_weights_that_change(make_wave):
    pair, waves = DacPair(DacConfig(encoder_width=2, decoder_width=64), 6), [torch.tensor(make_wave(3000))]
    optimizer = torch.optim.AdamW(pair.parameters(), 0.05, fused=True)  # It hides its writes from torch.
    other = DacPair(DacConfig(encoder_width=2, decoder_width=64), 6).state_dict()

    def train():
        pair.encode(waves)[0].square().sum().backward()
        optimizer.step()

    for change in (lambda: None, train, lambda: pair.load_state_dict(other)):
        change()
        with torch.inference_mode():
            early, *_, ours = (pair.encode(waves) for _ in range(FEW_USES + 2))
        assert torch.equal(early[0], ours[0])  # Before the weights are prepared, and after.
        fresh = DacPair(DacConfig(encoder_width=2, decoder_width=64), 6)
        fresh.load_state_dict(pair.state_dict())
        torch.testing.assert_close(ours, fresh.encode(waves), atol=1e-4, rtol=1e-4)
