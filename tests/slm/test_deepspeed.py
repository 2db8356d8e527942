"""The real DeepSpeed engine on two CPU processes, started as a user starts it."""

import re
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import torch
from launching import free_port
from safetensors.torch import load_file

from qspt.core.checkpoint import saved_checkpoints
from qspt.core.config import load_preset
from qspt.data.token_dataset import TokenDataset
from qspt.slm import Sampling, SpeechLM
from qspt.slm.batches import count_targets, micro_batches, step_samples
from qspt.slm.settings import PRESETS, TrainSettings
from qspt.slm.training import trainer_for

QUICK = ["optim.warmup_steps=0", "loop.log_every=1", "loop.trackers=[]", "loop.valid_transcripts=2"]
ONE_EACH = ["batch_size=4", "micro_batch_size=1"]
WITHOUT_DEEPSPEED = """
import sys
sys.modules["deepspeed"] = None
from qspt.slm import Sampling, SpeechLM
print(SpeechLM.from_pretrained(*sys.argv[1:]).speak(["one"], Sampling(top_k=99))[0].tokens.codes.tolist())
"""


@pytest.fixture(scope="module")
def two_rows(make_tokens, tmp_path_factory):
    """Sorted by length, their samples alternate between TTS and ASR."""
    return make_tokens(tmp_path_factory.mktemp("two"), ["two", "one two three four five"])


def test_on_those_rows_one_rank_holds_only_tts_and_the_other_only_asr(two_rows, qwen_checkpoint, tmp_path):
    settings = load_preset(TrainSettings, PRESETS, "tiny", [f"lm={qwen_checkpoint}", *ONE_EACH])
    with trainer_for(settings, TokenDataset(two_rows), tmp_path) as trainer:
        samples = step_samples(trainer.train, trainer.layout, settings, 1)
    for rank in (0, 1):
        groups = micro_batches(samples, 1, rank, 2)
        text, *streams = count_targets([sample for group in groups for sample in group])
        assert (len(groups), bool(text), any(streams)) == (2, rank == 1, rank == 0)


@pytest.mark.parametrize(
    ("config", "overlay", "stage"),
    [
        (["--multi_gpu"], "", 0),
        (["--use_deepspeed", "--zero_stage", 1], "", 1),
        ("zero2", "", 2),
        ("zero3", "+code-features", 3),
        ("zero3-offload", "+lora", 3),
    ],
    ids=["ddp", "zero1", "zero2", "zero3", "offload"],
)
def test_two_processes_make_one_processes_updates(
    qspt, launch, qwen_checkpoint, two_rows, level_codec, assert_same_run, tmp_path, config, overlay, stage
):
    one, two = tmp_path / "one", tmp_path / "two"
    words = [f"tiny{overlay}", "--data", two_rows, "--valid", two_rows, "--steps", 3, "--codec", level_codec]
    words += [f"lm={qwen_checkpoint}", *QUICK, *ONE_EACH]
    assert qspt("train-slm", *words, "micro_batch_size=4", "--out", one)[0] == 0
    launch(config, *words, f"recompute={overlay == '+lora'}", "--out", two)
    [checkpoint] = saved_checkpoints(two / "checkpoints")
    assert (checkpoint / "random_states_1.pkl").exists()
    shards = sorted(checkpoint.rglob("*zero_pp_rank_*_optim_states.pt"))
    stages = [torch.load(shard, weights_only=False)["optimizer_state_dict"]["zero_stage"] for shard in shards]
    assert stages == ([stage] * 2 if stage else [])
    assert_same_run(one, two)
    if stage == 3:
        program = [sys.executable, "-c", WITHOUT_DEEPSPEED, two, level_codec]
        printed = subprocess.run(program, capture_output=True, text=True, check=True).stdout
        [speech] = SpeechLM.from_pretrained(one, level_codec, merge_lora=False).speak(
            ["one"], Sampling(top_k=99)
        )
        assert printed.strip() == str(speech.tokens.codes.tolist())


@pytest.mark.parametrize(("config", "overlay"), [("zero2", ""), ("zero3", ""), ("zero3-offload", "+lora")])
def test_resume_after_sigkill_in_a_later_epoch_is_exact(
    launch, make_tokens, qwen_checkpoint, tmp_path, config, overlay
):
    # Four of five rows a step, so every checkpoint lies within an epoch after the first.
    data = make_tokens(tmp_path / "tokens", ["one", "two one", "three", "four five", "six"])
    words = [
        f"tiny{overlay}",
        "--data",
        data,
        "--steps",
        9,
        f"lm={qwen_checkpoint}",
        *QUICK,
        "precision=bf16",
    ]
    words += ["batch_size=8", "micro_batch_size=2", "loop.save_every=2"]
    whole, parts, port = tmp_path / "whole", tmp_path / "parts", free_port()
    if config == "zero2":  # The run that is left alone is also the test of two machines.
        machines = [
            launch("multi-node", *words, "--out", whole, wait=False, port=port, rank=n) for n in (0, 1)
        ]
    else:
        machines = [launch(config, *words, "--out", whole, wait=False)]
    for machine in machines:
        err = machine.communicate(timeout=600)[1]
        assert machine.returncode == 0, err

    job = launch(config, *words, "--out", parts, wait=False)
    while not saved_checkpoints(parts / "checkpoints"):
        assert job.poll() is None, job.stderr.read()
        time.sleep(0.005)
    for process in [*psutil.Process(job.pid).children(recursive=True), job]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    job.communicate()
    resumed = re.search(r"Resuming after step (\d)", launch(config, *words, "--out", parts))
    assert 2 <= int(resumed[1]) < 9
    weights = [{path.name: load_file(path) for path in run.glob("*.safetensors")} for run in (whole, parts)]
    assert len(weights[0]) == 1 + bool(overlay)
    torch.testing.assert_close(*weights, rtol=0, atol=0)
