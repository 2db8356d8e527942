import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def launch(*words):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2]
    command += ["--main_process_ip", "127.0.0.1", "--main_process_port", port]
    command += [HERE.parents[1] / "scripts/evaluate.py", *words]
    env = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(HERE / "plugins")}
    return subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, timeout=300)


def test_two_processes_share_the_work_and_give_one_processs_results(plugins, qspt, tones, tmp_path, lines):
    corpus = shutil.copytree(tones.parent, tmp_path / "corpus") / tones.name
    words = ["codec", corpus, "--codec", "companding:Loudness", "--metrics", "stoi,mcd"]
    assert qspt("eval", *words, "--out", tmp_path / "one", "--cache", tmp_path / "first")[0] == 0
    done = launch(*words, "--out", tmp_path / "two", "--cache", tmp_path / "second")
    assert done.returncode == 0 and done.stdout.count("Ground truth") == 1, done.stderr
    for name in ("results.json", "utterances.jsonl"):
        assert (tmp_path / "two" / name).read_text() == (tmp_path / "one" / name).read_text()
    assert [len(lines(file)) for file in (tmp_path / "two/.outputs").iterdir()] == [2, 2]
    assert len(list((tmp_path / "second").iterdir())) == 2
