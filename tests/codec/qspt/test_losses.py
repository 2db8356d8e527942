import librosa
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from qspt.codec.qspt.compression import Boundaries
from qspt.codec.qspt.rvq import RvqOutput
from qspt.codec.qspt.sequences import Padded
from qspt.codec.training import losses
from qspt.codec.training.adversarial import Discriminators

PRESETS = ["tiny", "tiny+shared-weights", "tiny+average-pooling", "tiny+similarity-merging"]
LENGTHS, STREAMS = [9_001, 300, 15_360, 3_840], [8, 3, 5, 1]


def noise(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def test_query_reconstruction_moves_the_quantized_stream_only():
    quantized, target = Padded(noise(2, 5, 3), [5, 2]), noise(2, 5, 3)
    made = losses.query_reconstruction_loss(quantized, target)
    for item, t in enumerate(quantized.lengths):
        squares = [
            (quantized.values[item, i, d] - target[item, i, d]) ** 2 for i in range(t) for d in range(3)
        ]
        assert_close(made[item], sum(squares) / len(squares))
    made.sum().backward()
    assert target.grad is None and quantized.values.grad.any(2).tolist() == quantized.mask().tolist()


def test_feature_reconstruction_compares_each_frame_of_the_features(shaken):
    decoder = shaken(losses.FeatureDecoder(4, 6, width=3, features_per_token=8 / 3, blocks=2)).double()
    tokens, features = Padded(noise(3, 5, 4), [5, 2, 1]), Padded(noise(3, 13, 3), [13, 4, 1])
    made = losses.feature_reconstruction_loss(decoder, tokens, features)
    for value, item, wanted in zip(made, tokens.items(), features.items()):
        [decoded] = decoder(Padded.of([item]), [len(wanted)]).values
        assert decoded.shape == wanted.shape
        assert_close(value, ((decoded - wanted) ** 2).sum() / wanted.numel())


@pytest.mark.parametrize(
    ("loss", "moved", "fixed"),
    [(losses.codebook_loss, "chosen", "projected"), (losses.commitment_loss, "projected", "chosen")],
)
def test_an_rvq_loss_sums_the_active_stages_and_moves_one_side(loss, moved, fixed):
    rvq, lengths, kept = RvqOutput(None, None, noise(3, 4, 3, 2), noise(3, 4, 3, 2)), [4, 2, 3], [3, 1, 0]
    made = loss(rvq, torch.tensor([[stage < count for stage in range(3)] for count in kept]), lengths)
    for item, (t, count) in enumerate(zip(lengths, kept)):
        errors = [rvq.chosen[item, :t, stage] - rvq.projected[item, :t, stage] for stage in range(count)]
        assert made[item].item() == pytest.approx(sum((error**2).mean().item() for error in errors))
    made.sum().backward()
    assert getattr(rvq, moved).grad.any() and getattr(rvq, fixed).grad is None


def plain_mel_loss(real, fake):
    total = 0
    for size, bands in zip([32, 64, 128, 256, 512, 1024, 2048], [5, 10, 20, 40, 80, 160, 320]):
        filters, window = librosa.filters.mel(sr=16_000, n_fft=size, n_mels=bands), np.hanning(size + 1)[:-1]
        logs = []
        for wave in (real, fake):
            padded = np.pad(wave, size // 2)
            frames = [padded[centre : centre + size] * window for centre in range(0, len(wave), size // 4)]
            logs.append(np.log10(np.maximum(np.abs(np.fft.rfft(frames)) @ filters.T, 1e-5)))
        total += np.abs(logs[0] - logs[1]).mean()
    return total


def test_the_generator_gives_each_loss_the_papers_arguments(
    small, make_codec, make_generator, make_wave, reconstruct
):
    codec, wave = make_codec(small(), torch.float64), make_wave(7_000)
    model, generator = codec.model, make_generator(codec, small())
    made = reconstruct(generator, codec, [wave], [3])

    f_s = model.semantic_features(codec.encoder_output([wave]))
    h = model.compress(f_s, model.acoustic_features([torch.tensor(wave).double()]), Boundaries())
    semantic = h.semantic.holding(model.semantic_quantizer(h.semantic)[0])
    rvq = model.rvq(h.acoustic.values - semantic.values, torch.tensor([[True] * 2 + [False] * 5]))
    [output] = model.synthesize(semantic.holding(semantic.values + rvq.quantized), None)
    assert_close(made.waves[0], output[:7_000])
    distance = sum((rvq.chosen - rvq.projected)[:, :, stage].square().mean() for stage in range(2))
    decoded = generator.feature_decoder(semantic, f_s.lengths)
    wanted = {
        "mel": plain_mel_loss(wave, output[:7_000].detach().numpy()),
        "codebook": distance.item(),
        "commitment": distance.item(),
        "query_reconstruction": (semantic.values - h.semantic.values).square().mean().item(),
        "feature_reconstruction": (decoded.values - f_s.values).square().mean().item(),
    }
    assert made.losses.keys() == {*wanted, "text"}
    assert {name: made.losses[name].item() for name in wanted} == pytest.approx(wanted)


def test_the_adversarial_losses_are_lsgan_and_l1_feature_matching(small, shaken, make_wave):
    discriminators = shaken(Discriminators(small().discriminators)).double()
    real, fake = torch.tensor(make_wave(3_000)).double(), 0.1 * noise(3_000) + 0.2
    wanted = {"discriminator": 0, "adversarial": 0, "feature_matching": 0}
    for member in discriminators.members:
        maps = []
        for wave in (real - real.mean(), fake - fake.mean()):
            heard = member([0.8 * wave / wave.abs().max()])
            maps.append([layer.packing.split(layer.values)[0] for layer in heard])
        (*on_real, real_score), (*on_fake, fake_score) = maps
        wanted["discriminator"] += ((real_score - 1) ** 2).mean() + (fake_score**2).mean()
        wanted["adversarial"] += ((fake_score - 1) ** 2).mean()
        wanted["feature_matching"] += sum((a - b).abs().mean() for a, b in zip(on_real, on_fake))
    own, generators = discriminators([real], [fake]), discriminators.generator_losses([real], [fake])
    assert_close({name: value[0] for name, value in {"discriminator": own, **generators}.items()}, wanted)

    assert torch.autograd.grad(own, fake, allow_unused=True) == (None,)
    sum(generators.values()).backward()
    assert all(weight.grad is None and weight.requires_grad for weight in discriminators.parameters())


@pytest.mark.parametrize("preset", PRESETS)
@torch.no_grad()
def test_a_batch_gives_the_losses_of_single_files(
    preset, small, shaken, make_codec, make_generator, make_wave, reconstruct
):
    codec = make_codec(small(preset), torch.float64)
    generator = make_generator(codec, small(preset)).train()
    discriminators = shaken(Discriminators(small().discriminators)).double()

    def run(waves, n_q):
        values, fake, codes = reconstruct(generator, codec, waves, n_q)
        real = [torch.tensor(wave).double() for wave in waves]
        values |= {"discriminator": discriminators(real, fake), **discriminators.generator_losses(real, fake)}
        return values, fake, codes

    waves = [make_wave(length) for length in LENGTHS]
    values, fake, codes = run(waves, STREAMS)
    singles = [run([wave], [n_q]) for wave, n_q in zip(waves, STREAMS)]
    assert values.keys() - {"discriminator"} == {name for name, weight in small(preset).loss if weight}
    tight = {"rtol": 1e-9, "atol": 1e-11}
    assert_close(values, {name: torch.cat([one[0][name] for one in singles]) for name in values}, **tight)
    assert_close(fake, [one[1][0] for one in singles], **tight)
    assert torch.equal(codes, torch.cat([one[2] for one in singles]))


@pytest.mark.parametrize("preset", PRESETS)
def test_every_trained_weight_has_a_gradient_even_from_one_stream(
    preset, small, make_codec, make_generator, make_wave, reconstruct
):
    """Processes would otherwise wait for each other's gradients for ever."""
    codec = make_codec(small(preset))
    generator = make_generator(codec, small(preset)).train()
    sum(reconstruct(generator, codec, [make_wave(3_000)], [1]).losses.values()).backward()
    trained = {name: weight.grad for name, weight in generator.named_parameters() if weight.requires_grad}
    assert [name for name, grad in trained.items() if grad is None or not grad.isfinite().all()] == []


@pytest.mark.parametrize("preset", PRESETS)
@torch.no_grad()
def test_losses_are_float32_under_bf16(preset, small, make_codec, make_generator, make_wave, reconstruct):
    codec = make_codec(small(preset))
    generator = make_generator(codec, small(preset)).train()
    with torch.autocast("cpu", torch.bfloat16):
        made = reconstruct(generator, codec, [make_wave(3_000), make_wave(500)], [8, 2])
    assert all(value.dtype == torch.float32 and value.isfinite().all() for value in made.losses.values())
