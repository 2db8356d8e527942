import pytest
import torch

from qspt.codec.qspt.config import TransformerConfig
from qspt.codec.qspt.sequences import Padded
from qspt.codec.qspt.transformer import Attention, Transformer, steps


def test_self_attention_sees_only_its_reach_and_padding_stays_finite(shaken):
    layer = shaken(Transformer(TransformerConfig(dim=8, heads=2, ffn_dim=8, reach=2), layers=1))
    x = torch.randn(2, 12, 8, requires_grad=True)
    y = layer(Padded(x, [12, 3])).values
    assert y.isfinite().all()
    [gradient] = torch.autograd.grad(y[0, 6].sum() + y[1, 2].sum(), x)
    assert [row.any(1).nonzero().ravel().tolist() for row in gradient] == [[4, 5, 6, 7, 8], [0, 1, 2]]


@torch.no_grad()
def test_focused_heads_read_the_frames_at_their_offsets():
    attention = Attention(TransformerConfig(dim=256, heads=4))
    for layer in (attention.query, attention.key, attention.value, attention.out):
        layer.weight.copy_(torch.eye(256) * (layer in (attention.value, attention.out)))
        layer.bias.zero_()
    attention.focus((0, -1, -3))
    frames = torch.eye(64)[:20].repeat(1, 4)[None]  # Each head's output is then its attention.
    read = attention(
        torch.zeros(1, 1, 256), torch.tensor([[10]]), frames, steps(frames), torch.ones(1, 1, 20) > 0
    )
    assert (read.view(4, 64).argmax(1) + 1).tolist() == [10, 9, 7, 10]


def test_bf16_attention_is_the_same_up_to_rounding(shaken):
    layer = shaken(Transformer(TransformerConfig(dim=16, heads=2, ffn_dim=8), layers=1))
    frames = Padded(torch.randn(2, 9, 16), [9, 4])
    with torch.autocast("cpu"):
        rounded = layer(frames).values
    assert rounded.detach() == pytest.approx(layer(frames).values.detach(), abs=0.04)
