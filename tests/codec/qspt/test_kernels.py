"""Each fast method against torch's stock layer in float64: the output and every gradient."""

import copy

import pytest
import torch
from torch.nn import functional as F

from qspt.codec.qspt.config import DacConfig
from qspt.codec.qspt.convolution import Conv, SpectrumConv, UpConv
from qspt.codec.qspt.dac import DacPair
from qspt.codec.qspt.kernels import dispatch, fast_kernels, fourier, fused
from qspt.codec.qspt.sequences import Packing
from qspt.codec.qspt.snake import Snake
from qspt.core import compiling, onednn
from qspt.core.errors import InputError

pytestmark = pytest.mark.skipif(not onednn.AVAILABLE, reason="these methods are for x86 processors")


@pytest.fixture
def small_is_enough(monkeypatch):
    for limit in ("WIDE_SEQUENCE", "WIDE_SPECTRUM", "LONG"):
        monkeypatch.setattr(dispatch, limit, 1)
    monkeypatch.setattr("qspt.codec.qspt.kernels.blocked.BLOCK", 1)
    monkeypatch.setattr("qspt.codec.qspt.kernels.blocked.FEWEST_ROWS", 7)


def stock(layer, x):
    """With channels first, as torch.nn lays them out."""
    weight, bias = layer.weight.double().movedim(3, 1), layer.bias.double()
    stride, padding, dilation, transposed, extra = layer.geometry
    image = (x[:, None] if x.ndim == 3 else x).double().movedim(3, 1)
    if transposed:
        y = F.conv_transpose2d(image, weight, bias, stride, padding, extra)
    else:
        y = F.conv2d(image, weight, bias, stride, padding, dilation)
    return y.movedim(1, 3)[:, 0] if x.ndim == 3 else y.movedim(1, 3)


def ancestors(node):
    return {type(node).__name__}.union(*(ancestors(n) for n, _ in node.next_functions if n))


def check(layer, shape, method):
    x = torch.randn(shape, requires_grad=True)
    wanted, inputs = stock(layer, x), [x, *layer.parameters()]
    gradient = torch.randn(wanted.shape)
    with fast_kernels():
        y = layer(x)
        results = [y, *torch.autograd.grad(y, inputs, gradient)]
    assert f"{method}Backward" in ancestors(y.grad_fn)
    for ours, theirs in zip(results, [wanted, *torch.autograd.grad(wanted, inputs, gradient)], strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() <= 2e-5 * theirs.norm()


@pytest.mark.parametrize("frames", [1, 2, 7, 8, 29])
@pytest.mark.parametrize(
    ("make", "shape", "method"),
    [
        (lambda: Conv(6, 10, 5), lambda n: (1, n, 6), "_Winograd"),
        (lambda: Conv(6, 10, 5, stride=3), lambda n: (1, 3 * n, 6), "_Winograd"),
        (lambda: Conv(6, 10, 5, dilation=2), lambda n: (1, n, 6), "BlockedConvolution"),
        (lambda: SpectrumConv(4, 6, (3, 9), stride=2), lambda n: (1, n, 13, 4), "_Winograd"),
        (lambda: SpectrumConv(4, 6, (3, 3)), lambda n: (1, n, 1, 4), "_Winograd"),
        (lambda: Conv(6, 10, 7, dilation=9), lambda n: (1, n, 6), "BlockedConvolution"),
        (lambda: Conv(6, 10, 10, stride=5), lambda n: (1, 5 * n, 6), "BlockedConvolution"),
        (lambda: Conv(6, 10, 1), lambda n: (1, n, 6), "BlockedConvolution"),
        (lambda: Conv(1, 10, 7, stride=3), lambda n: (1, 3 * n, 1), "BlockedConvolution"),
        (lambda: UpConv(6, 10, 5), lambda n: (1, n, 6), "BlockedConvolution"),
        (lambda: UpConv(6, 1, 4), lambda n: (1, n, 6), "BlockedConvolution"),
    ],
)
def test_a_method_equals_the_stock_layer(small_is_enough, make, shape, method, frames):
    torch.manual_seed(frames)
    with torch.compiler.set_stance("force_eager"):
        check(make(), shape(frames), method)


def test_the_papers_widest_layers_take_winograd_and_compile_once():
    torch.manual_seed(0)
    check(Conv(1024, 1024, 5), (1, 257, 1024), "_Winograd")
    with torch.compiler.set_stance("fail_on_recompile"):
        check(Conv(512, 1024, 5, stride=3), (1, 900, 512), "_Winograd")
        check(SpectrumConv(32, 32, (3, 9), stride=2), (1, 40, 51, 32), "_Winograd")


@pytest.mark.parametrize("dilation", [1, 3, 9])
def test_products_of_spectra_equal_the_stock_layer_and_follow_a_new_weight(monkeypatch, dilation):
    monkeypatch.setattr(onednn, "BEATS_MKL", False)
    monkeypatch.setattr(fourier, "FEWEST_FRAMES", 1)
    torch.manual_seed(dilation)
    layer = Conv(64, 72, 7, dilation=dilation)
    for frames in [1, 9, 10, 11, 90, 91, 2561, 5200, 7681]:
        x = torch.randn(1, frames, 64)
        with torch.inference_mode():
            ours, theirs = layer(x), stock(layer, x)
        assert ours.shape == theirs.shape and (ours - theirs).abs().max() < 5e-6
        with torch.no_grad():
            layer.parametrizations.weight.original1.normal_()
    assert list(onednn._histories[layer].copies) == ["spectra"]


def test_the_switch_is_off_outside_its_block(small_is_enough):
    layer, x = Conv(4, 4, 5), torch.randn(1, 20, 4)
    with pytest.raises(ZeroDivisionError), fast_kernels():
        raise ZeroDivisionError
    assert not compiling.is_enabled() and "BlockedConvolutionBackward" in ancestors(layer(x).grad_fn)
    with torch.backends.mkldnn.flags(enabled=False):
        assert "ConvolutionBackward0" in ancestors(layer(x).grad_fn)


def test_a_convolution_is_the_same_as_a_product_prepared_or_plain_and_is_prepared_for_one_shape():
    torch.manual_seed(0)
    for layer, shapes in [
        (Conv(3, 4, 7, dilation=3), [(2, 9, 3)] * 6 + [(1, 90, 3)] * 2 + [(1, 80, 3), (1, 90, 3)]),
        (Conv(3, 4, 10, stride=5), [(1, 20, 3)] * 6 + [(1, 900, 3)] * 2 + [(1, 800, 3)]),
        (SpectrumConv(2, 8, (3, 9), stride=2), [(1, 4, 11, 2)] * 6 + [(1, 40, 11, 2)] * 2),
    ]:
        for shape in shapes:
            x = torch.randn(shape)
            with torch.backends.mkldnn.flags(enabled=False):
                expected = copy.deepcopy(layer)(x)
            with torch.inference_mode():
                torch.testing.assert_close(layer(x), expected)
        prepared_for = onednn._histories[layer].copies["convolution"][0][0]
        assert prepared_for.numel() == torch.Size(shapes[6]).numel()


def test_linear_layers_keep_their_values_and_gradients(monkeypatch):
    monkeypatch.setattr(onednn, "BEATS_MKL", True)
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(24, 40), torch.randn(3, 11, 24, requires_grad=True)
    gradient, results = torch.randn(3, 11, 40), []
    for _ in range(2):
        y = layer(x)
        results.append([y, *torch.autograd.grad(y, [x, *layer.parameters()], gradient)])
        onednn.use_onednn(layer)
    assert "_ProductBackward" in ancestors(y.grad_fn)
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("fast", [False, True])
def test_convolutions_follow_autocast(fast):
    layer, x = Conv(4, 4, 7), torch.randn(1, 20, 4)
    with fast_kernels(fast), torch.autocast("cpu"):
        outputs = [layer(x), layer(x.bfloat16())]
    for y in outputs:
        assert y.dtype == torch.bfloat16
        torch.testing.assert_close(y.float(), layer(x), atol=0.03, rtol=0.03)


def test_a_missing_compiler_is_named_with_the_way_around_it():
    broken = {"cpp.cxx": ("no-such-compiler",), "fx_graph_cache": False}
    with torch._inductor.config.patch(broken), fast_kernels(), pytest.raises(InputError) as raised:
        fused(lambda x: x.sin() + 1)(torch.ones(5))
    assert "no-such-compiler" in str(raised.value) and "loop.fast_kernels=false" in str(raised.value)


def test_a_wide_dac_matches_float64_whatever_its_neighbour(monkeypatch):
    monkeypatch.setattr(onednn, "BEATS_MKL", False)
    torch.manual_seed(0)
    pair = DacPair(DacConfig(kind="dac", encoder_width=16, decoder_width=512, strides=[2, 2, 2]), 64)
    wave, features = 0.05 * torch.randn(2400), torch.randn(300, 64)
    exact = copy.deepcopy(pair).double()
    with torch.inference_mode():
        for name, x in [("encode", wave), ("decode", features)]:
            ours, [wanted] = getattr(pair, name)([1e9 * x, x])[1], getattr(exact, name)([x.double()])
            assert (ours - wanted).norm() < 1e-5 * wanted.norm()


def test_snake_compiles_whole_and_keeps_its_values():
    torch.manual_seed(0)
    layer, x = Snake(8), torch.randn(1, 30, 8)
    alpha, packing = layer.alpha.data.uniform_(0.5, 2), Packing.plan([x], 2)
    with fast_kernels(), torch._dynamo.error_on_graph_break(True):
        [y] = packing.split(layer(packing.join([x]), packing))
    torch.testing.assert_close(y, x + (alpha * x).sin() ** 2 / alpha)
