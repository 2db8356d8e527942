"""However the work is divided or interrupted, a dump is the same files."""

import errno
import itertools
import json
import os
import runpy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import datasets
import numpy as np
import pytest
import soundfile
from launching import launch_two

from qspt.codec import batches, load_codec
from qspt.codec.dump import Worker, dump_tokens, layout, saving
from qspt.codec.resynthesis import decode_dataset
from qspt.core import files
from qspt.core.errors import InputError
from qspt.core.scratch import scratch_database
from qspt.data import open_corpus
from qspt.data.token_dataset import TokenDataset
from qspt.data.tokens import Windowing
from qspt.data.wav_folder import WavFolder

HERE = Path(__file__).parent
SECONDS = np.random.default_rng(0).uniform(0.3, 1, 20).round(2).tolist()
IDS = [f"clip{number}" for number in range(len(SECONDS))]
TOY = ("--codec", "toy_codec:Toy")


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    monkeypatch.setattr(layout, "SHARD_ROWS", 10)
    monkeypatch.setattr(layout, "GROUP_ROWS", 3)
    monkeypatch.setattr(layout, "LEAST_BLOCKS", 7)
    monkeypatch.setattr(saving, "SAVE_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", lambda _: None)


@pytest.fixture
def manifest(tmp_path, make_corpus):
    return make_corpus(tmp_path / "corpus", SECONDS, 8_000)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "tokens"


@pytest.fixture
def toy():
    return load_codec("toy_codec:Toy")


@pytest.fixture
def dump(manifest, out):
    return lambda codec, folder=out, **options: dump_tokens(open_corpus(manifest), codec, folder, **options)


@pytest.fixture
def whole(dump, tmp_path):
    """The files of an undisturbed dump."""
    dump(load_codec("toy_codec:Toy"), tmp_path / "whole")
    return contents(tmp_path / "whole")


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def codes(folder):
    return [(row.id, row.tokens.codes.tolist()) for row in TokenDataset(folder)]


def test_a_dump_is_fit_to_publish(manifest, dump, toy, out, tmp_path):
    (manifest.parent / "clip4.wav").unlink()
    toy.name = str(tmp_path / "my-codec")
    dump(toy)
    shards = ["data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet"]
    written = contents(out)
    assert sorted(written) == [".run.json", "README.md", "data", *shards, "failures.jsonl", "tokens.json"]
    assert [name for name, data in written.items() if data and bytes(tmp_path) in data] == ["tokens.json"]
    card = written["README.md"].decode()
    for fact in ["codec: my-codec", toy.fingerprint, "source: manifest.jsonl", "bit/s: 700", "hours: 0.00"]:
        assert fact in card
    assert [row.id for row in TokenDataset(out)] == IDS[:4] + IDS[5:]


def test_datasets_does_not_serve_another_dump_of_the_same_name(dump, tmp_path):
    for gain in (1, 2):
        folder = tmp_path / str(gain) / "tokens"
        dump(load_codec("toy_codec:Toy", gain=gain), folder)
        rows = datasets.load_dataset(str(folder), split="train", cache_dir=tmp_path / "cache")
        assert [(row["id"], row["codes"]) for row in rows] == codes(folder)


def test_batches_are_bounded_and_sorted_and_change_nothing(dump, toy, out, whole):
    dump(toy, batch_seconds=2)
    assert contents(out) == whole
    assert max(map(sum, toy.batches)) <= 2
    assert list(itertools.chain(*toy.batches)) == sorted(SECONDS, reverse=True)


def test_the_order_of_rows_changes_no_tokens(manifest, dump, toy, out, whole, tmp_path):
    manifest.write_text("\n".join(reversed(manifest.read_text().splitlines())))
    dump(toy)
    assert codes(out)[::-1] == codes(tmp_path / "whole")


def test_the_last_shard_seals_the_dataset(qspt, manifest, out, whole):
    for shard in ("2/3", "0/3", "0/3", "1/3"):
        with pytest.raises(InputError, match=r"not a finished|no such folder"):
            TokenDataset(out)
        assert qspt("tokenize", manifest, *TOY, "--out", out, "--shard", shard)[0] == 0
    assert contents(out) == whole
    assert qspt("tokenize", manifest, *TOY, "--out", out, "--shard", "3/3")[0] == 2


def test_a_dump_resumes_with_other_shards_and_encodes_each_row_once(dump, toy, out, whole):
    for worker in (Worker(1, 3), Worker(0, 2), Worker()):
        dump(toy, worker=worker)
    assert contents(out) == whole
    assert sorted(itertools.chain(*toy.batches)) == sorted(SECONDS)


def test_a_process_takes_over_the_blocks_that_another_has_not_reached(dump, toy, out, whole):
    dump(toy, worker=Worker(rank=1, ranks=2))
    assert contents(out) == whole


def test_shards_of_several_processes_run_at_once(manifest, dump, toy, out, whole):
    all_busy, encode = threading.Barrier(4), toy.encode_waves
    waited = threading.local()

    def meet(waves, n_q):
        if not hasattr(waited, "once"):
            waited.once = all_busy.wait(60)
        return encode(waves, n_q)

    toy.encode_waves = meet
    workers = [Worker(job, 2, rank, 2) for job in range(2) for rank in range(2)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda worker: dump(toy, worker=worker), workers)) == [[]] * 4
    assert contents(out) == whole
    assert sorted(itertools.chain(*toy.batches)) == sorted(SECONDS)


def test_a_second_job_on_the_same_rows_is_refused(dump, toy, out, whole):
    encode = toy.encode_waves

    def intrude(waves, n_q):
        for worker in (Worker(), Worker(1, 2), Worker(rank=1, ranks=2)):
            with pytest.raises(InputError, match="another job is writing"):
                dump(toy, worker=worker)
        return encode(waves, n_q)

    toy.encode_waves = intrude
    dump(toy)
    assert contents(out) == whole


def test_accelerate_spreads_a_dump_over_two_processes(manifest, out, whole, tmp_path):
    words = [manifest, "--codec", "toy_codec:Paired", "--out", out]
    done = launch_two("dump_tokens.py", *words, PYTHONPATH=HERE, TOY_OUT=tmp_path)
    assert done.returncode == 0, done.stderr
    assert codes(out) == codes(tmp_path / "whole")


def test_bad_audio_is_listed_and_a_retry_puts_it_in_its_place(manifest, dump, toy, out, whole, make_corpus):
    folder = manifest.parent
    (folder / "clip1.wav").unlink()
    (folder / "clip5.wav").write_bytes(b"")
    (folder / "clip6.wav").write_bytes((folder / "clip6.wav").read_bytes()[:20])
    soundfile.write(folder / "clip12.wav", np.full(800, np.nan), 8_000, "FLOAT")
    soundfile.write(folder / "clip19.wav", np.zeros(0), 8_000)
    bad = [1, 5, 6, 12, 19]
    assert dump(toy, worker=Worker(0, 2)) == []
    failures = dump(toy, worker=Worker(1, 2))
    assert [failure.id for failure in failures] == [IDS[number] for number in bad]
    assert all(f"{failure.id}.wav" in failure.cause for failure in failures)
    before = contents(out)
    assert dump(toy) == failures and contents(out) == before

    make_corpus(folder, SECONDS, 8_000)
    toy.batches.clear()
    assert [failure.id for failure in dump(toy, worker=Worker(1, 2))] == ["clip1", "clip6", "clip12"]
    assert dump(toy) == [] and contents(out) == whole
    assert sorted(itertools.chain(*toy.batches)) == sorted(SECONDS[number] for number in bad)


def test_a_repeated_id_is_refused_before_any_work(manifest, dump, toy, out):
    manifest.write_text(manifest.read_text().replace('"clip19"', '"clip3"'))
    with pytest.raises(InputError, match="'clip3' occurs more than once"):
        dump(toy)
    assert not toy.batches and not out.exists()


@pytest.mark.parametrize("retry", [False, True])
def test_a_dump_that_stops_at_any_change_to_the_disk_resumes(
    manifest, dump, toy, whole, tmp_path, monkeypatch, retry
):
    """From the n-th on, no rename or removal works: a full disk, and no chance to tidy up."""
    for stop in itertools.count():
        out, changes = tmp_path / f"stop{stop}", itertools.count()
        if retry:
            hidden = (manifest.parent / "clip4.wav").rename(tmp_path / "hidden")
            dump(toy, out)
            hidden.rename(manifest.parent / "clip4.wav")

        def failing(change, changes=changes, stop=stop):
            def attempt(*args, **options):
                if next(changes) >= stop:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return change(*args, **options)

            return attempt

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink"):
                patch.setattr(os, name, failing(getattr(os, name)))
            try:
                dump(toy, out)
                break
            except OSError:
                pass
        if (out / "tokens.json").exists():
            assert len(codes(out)) == len(TokenDataset(out)) >= len(IDS) - retry
        assert dump(toy, out) == [] and contents(out) == whole
    assert stop > 10


def test_running_out_of_memory_splits_the_batch(dump, out, whole, tmp_path):
    cramped = load_codec("toy_codec:Cramped")
    assert dump(cramped) == [] and codes(out) == codes(tmp_path / "whole")
    assert decode_dataset(TokenDataset(out), cramped, tmp_path / "wav") == []
    assert [soundfile.info(tmp_path / f"wav/{name}.wav").duration for name in IDS] == SECONDS


def test_a_row_that_fits_only_window_by_window_is_kept(make_corpus, toy, out, tmp_path):
    corpus, cramped = open_corpus(make_corpus(tmp_path / "long", [7], 8_000)), load_codec("toy_codec:Cramped")
    cramped.windowing = Windowing(hop=80, whole=100, core=50, context=10)
    assert dump_tokens(corpus, cramped, out) == dump_tokens(corpus, toy, tmp_path / "roomy") == []
    assert codes(out) == codes(tmp_path / "roomy")
    assert decode_dataset(TokenDataset(out), cramped, tmp_path / "wav") == []
    assert "    windowing:\n      hop: 80\n      whole: 100\n" in (out / "README.md").read_text()


def test_a_slow_codec_loses_under_a_minute_to_a_kill(make_corpus, toy, out, tmp_path, monkeypatch):
    def clock():
        return 1.5 * sum(itertools.chain(*toy.batches))

    monkeypatch.setattr(batches, "perf_counter", clock)
    monkeypatch.setattr(saving, "time", SimpleNamespace(monotonic=clock))
    monkeypatch.setattr(saving, "SAVE_SECONDS", 20)
    saves, save = [], saving.Saver._save
    monkeypatch.setattr(saving.Saver, "_save", lambda self, rows: saves.append(len(rows)) or save(self, rows))
    assert dump_tokens(open_corpus(make_corpus(tmp_path / "slow", [10] * 20, 8_000)), toy, out) == []
    assert sum(saves) == 20 and 1.5 * 10 * max(saves) < 60


def test_the_launchers_module_runs_from_the_installed_package(manifest, out, whole, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["dump_tokens", str(manifest), *TOY, "--out", str(out)])
    with pytest.raises(SystemExit, match=r"^0$"):
        runpy.run_module("qspt.scripts.dump_tokens", run_name="__main__")
    assert contents(out) == whole


def test_a_row_that_no_memory_holds_fails_alone(qspt, make_corpus, out, tmp_path):
    manifest = make_corpus(tmp_path / "long", [0.5, 2, 0.5], 8_000)
    assert qspt("tokenize", manifest, "--codec", "toy_codec:Cramped", "--out", out)[0] == 3
    failure = json.loads((out / "failures.jsonl").read_text())
    assert failure["id"] == "clip1" and "out of memory for 2 s" in failure["cause"]


def test_decode_resumes_after_a_full_disk(dump, toy, out, tmp_path, monkeypatch):
    dump(toy)
    wavs, sync, room = tmp_path / "wav", files.sync, itertools.count(8, -1)

    def fill(path):
        if next(room) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(files, "sync", fill)
        decode_dataset(TokenDataset(out), toy, wavs)
    kept = {path: path.stat().st_ino for path in wavs.glob("*.wav")}
    assert len(kept) == 8 and decode_dataset(TokenDataset(out), toy, wavs) == []
    assert {path: path.stat().st_ino for path in kept} == kept
    assert sorted(contents(wavs)) == sorted([".run.json", *(f"{name}.wav" for name in IDS)])


def test_decode_follows_no_link_and_spares_its_own_files(manifest, dump, toy, out, tmp_path):
    bad = ["link/a", "file", "nul\0", "failures.jsonl/a", "/".join(["x" * 200] * 30)]
    manifest.write_text("\n".join(json.dumps({"id": i, "audio_filepath": "clip0.wav"}) for i in ["a", *bad]))
    dump(toy)
    wavs, elsewhere = tmp_path / "wav", tmp_path / "elsewhere"
    decode_dataset(TokenDataset(out), toy, wavs)
    elsewhere.mkdir()
    (wavs / "link").rename(tmp_path / "moved")
    (wavs / "link").symlink_to(elsewhere)
    (wavs / "file.wav").unlink()
    (wavs / "file.wav").symlink_to(elsewhere / "file.wav")
    assert [failure.id for failure in decode_dataset(TokenDataset(out), toy, wavs)] == bad
    assert not contents(elsewhere)


def test_two_ids_never_share_a_file_where_case_is_ignored(tmp_path):
    (tmp_path / ".RUN.JSON").touch()
    with scratch_database() as names:
        folder = WavFolder(tmp_path, names)
        assert folder.reserve("Caf\u00e9") == tmp_path / "Caf\u00e9.wav"
        with pytest.raises(InputError, match="already used by the id 'Caf\u00e9'"):
            folder.reserve("cafe\u0301")


def test_one_process_imports_no_library_that_it_does_not_need(manifest, out):
    script = (
        "import sys; from qspt.scripts.cli import main; assert main(sys.argv[1:]) == 0;"
        "print(*{'accelerate', 'datasets', 'transformers'} & sys.modules.keys())"
    )
    command = [sys.executable, "-c", script, "tokenize", manifest, *TOY, "--out", out]
    assert subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(HERE)}).strip() == b""
