import shutil
from itertools import chain
from pathlib import Path

import pytest
from launching import launch_two

from qspt.eval.processes import Processes

PLUGINS = Path(__file__).with_name("plugins")


def test_two_processes_share_the_work_and_give_one_processs_results(plugins, qspt, tones, tmp_path, lines):
    corpus = shutil.copytree(tones.parent, tmp_path / "corpus") / tones.name
    words = ["codec", corpus, "--codec", "companding:Loudness", "--metrics", "stoi,mcd"]
    assert qspt("eval", *words, "--out", tmp_path / "one", "--cache", tmp_path / "first")[0] == 0
    done = launch_two(
        "evaluate.py", *words, "--out", tmp_path / "two", "--cache", tmp_path / "second", PYTHONPATH=PLUGINS
    )
    assert done.returncode == 0 and done.stdout.count("Ground truth") == 1, done.stderr
    for name in ("results.json", "utterances.jsonl"):
        assert (tmp_path / "two" / name).read_text() == (tmp_path / "one" / name).read_text()
    assert [len(lines(file)) for file in (tmp_path / "two/.outputs").iterdir()] == [2, 2]
    assert len(list((tmp_path / "second").iterdir())) == 2


@pytest.mark.parametrize("total", [1, 2, 3])
def test_sorted_utterances_are_dealt_once_each_and_evenly(total):
    lengths = list(range(12, 0, -1))
    shares = [Processes(rank, total).share(lengths) for rank in range(total)]
    assert sorted(chain(*shares), reverse=True) == lengths
    assert len(set(map(sum, shares))) == 1
