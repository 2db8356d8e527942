import shutil

import pytest
import torch
from launching import launch_two

from qspt.codec.training import trainer
from qspt.codec.training.batches import training_batches


def test_two_processes_match_one_that_gets_both_batches(
    train, micro, speech_rows, held_out, write_rows, read_rows, metrics, checkpoint, tmp_path, monkeypatch
):
    # It fills a batch, so one process has nothing to read at one step.
    gone = {"id": "gone", "audio_filepath": "gone.wav", "text": "one", "duration": 1.2}
    data = write_rows(tmp_path / "data.jsonl", [*speech_rows, gone])
    words = ["--valid", held_out, "--steps", 3, "loop.save_every=2"]
    done = launch_two("train_codec.py", micro, "--data", data, "--out", tmp_path / "two", *words)
    assert done.stdout == "" and "1 failed; see" in done.stderr, done.stderr
    assert [row["id"] for row in read_rows(tmp_path / "two" / "failures.jsonl")] == ["gone"]
    assert (tmp_path / "two" / "checkpoints" / "step-00000003" / "random_states_1.pkl").exists()

    sizes = []

    def union(source, seconds, seed, start, *_):
        ranks = [training_batches(source, seconds, seed, start, rank, 2) for rank in range(2)]
        for (first, position), (second, _) in zip(*ranks):
            shares = [[example for example in batch.examples if example.id] for batch in (first, second)]
            sizes.append(sorted(map(len, shares)))
            yield source.maker.batch(shares[0] + shares[1], first.failures + second.failures), position

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "training_batches", union)
        assert train(tmp_path / "one", *words, data=[data])[0] == 3
    assert any(few == 0 for few, _ in sizes) and any(0 < few < many for few, many in sizes)

    # Adam hides a gradient's scale, so the logged norms must agree as well as the weights.
    for ours, theirs in zip(metrics(tmp_path / "one"), metrics(tmp_path / "two"), strict=True):
        assert ours == pytest.approx(theirs, rel=2e-3, abs=1e-3)
    assert "valid/mel" in ours
    one, two = checkpoint(tmp_path / "one"), checkpoint(tmp_path / "two")
    assert one.keys() == two.keys()
    for part in ("generator", "discriminators"):
        names = [name for name in one if name.startswith(part) and "/optimizer/" not in name]
        # A step moves a weight by about 1e-3. Adam magnifies rounding where a gradient is 0, hence the mean.
        assert torch.cat([(one[name] - two[name]).ravel() for name in names]).abs().mean() < 2e-6

    # Two processes resume their own checkpoint exactly, and one process can take it over.
    shutil.rmtree(tmp_path / "two" / "checkpoints" / "step-00000003")
    done = launch_two("train_codec.py", micro, "--data", data, "--out", tmp_path / "two", "--steps", 3)
    assert "Resuming after step 2" in done.stderr, done.stderr
    torch.testing.assert_close(checkpoint(tmp_path / "two"), two, rtol=0, atol=0)
    status, _, err = train(tmp_path / "two", "--steps", 4, data=[data])
    assert status == 3 and "Resuming after step 3" in err


def test_two_processes_fill_one_cache_and_weigh_the_latent_loss_alike(
    micro_mini, speech_rows, write_rows, metrics, tmp_path
):
    data = write_rows(tmp_path / "data.jsonl", speech_rows[:3])
    done = launch_two("train_codec.py", micro_mini, "--data", data, "--out", tmp_path / "run", "--steps", 2)
    assert done.returncode == 0, done.stderr
    assert len(list((tmp_path / "run" / ".features").glob("*/*"))) == 6
    # An untrained model gives the mean. A process that had missed the statistics would be far from 1.
    first, _ = metrics(tmp_path / "run")
    assert 0.7 < first["train/latent"] < 2


def test_bad_input_that_one_process_finds_ends_both_with_its_message(micro, speech, tmp_path):
    done = launch_two("train_codec.py", micro, "--data", speech, "--valid", speech, "--out", tmp_path)
    assert done.returncode != 0
    assert "qspt: 'clip0' is in both the training and the validation data" in done.stderr
    assert "[rank1]: Traceback" not in done.stderr and "[rank0]: Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir() if path.name != ".lock"] == []
