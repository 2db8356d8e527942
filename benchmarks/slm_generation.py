"""Time greedy ASR and TTS of a test set against a plain batched, cached loop, at the same batch size.

    python benchmarks/slm_generation.py SOURCE --lm smol --rows 64 --batch 16
    python benchmarks/slm_generation.py SOURCE --lm 4b --rows 512 --batch 128

The speech heads are random, so each row runs to the length of its real transcript or recording. `sorted`
batches prompts of similar length. `kernels` also gets qspt's kernels. `plain+kernels` gets those unsorted.
A CPU runs float32, and a GPU bf16.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from plain_slm import generate_all
from slm_data import endless_network, parser_for, token_dataset

from qspt.core.onednn import use_onednn
from qspt.data.text import normalize_text
from qspt.slm import Sampling
from qspt.slm.generation import Request, generate_speech, generate_text

ARMS = ("plain", "sorted", "plain+kernels", "kernels", "qspt")
GPU = torch.cuda.is_available()


def build(args, folder):
    """The network, and each task's requests."""
    data = token_dataset(args.source, folder / "tokens")
    network, tokenizer = endless_network(args.lm, data, torch.bfloat16 if GPU else torch.float32)
    layout = network.layout
    rows = list(data)
    rows = [rows[n] for n in np.random.default_rng(0).permutation(len(rows))[: args.rows]]
    pairs = list(
        zip(tokenizer.encode([normalize_text(row.text) for row in rows]), (r.tokens.codes for r in rows))
    )
    return network, {
        "ASR": [Request(layout.asr_prompt(codes), len(text)) for text, codes in pairs],
        "TTS": [Request(layout.tts_prompt(text), codes.shape[1]) for text, codes in pairs],
    }


def run(arm, network, requests, speech, size):
    if arm == "qspt" and speech:
        return [result.values for result in generate_speech(network, requests, Sampling(temperature=0), size)]
    if arm == "qspt":
        return [result.values for result in generate_text(network, requests, sys.maxsize, size)]
    return generate_all(network, requests, speech, size, not arm.startswith("plain"), "kernels" in arm)


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        network, tasks = build(args, Path(temporary))
    # It plans for each new length, which would slow the baseline.
    torch.backends.cuda.enable_cudnn_sdp(False)
    print("| Arm | Warm-up | ASR | TTS | Both | Rows equal to the first arm's |\n|---|---|---|---|---|---|")
    first = None
    for arm in sorted(args.arms, key=ARMS.index):
        if arm not in ("plain", "sorted"):
            use_onednn(network)
        jobs = [([Request(r.prompt[-8:], 2) for r in tasks["TTS"][: args.batch]], True)]
        jobs += [(requests, task == "TTS") for task, requests in tasks.items()]
        times, outputs = [], []
        for requests, speech in jobs:
            start = time.perf_counter()
            outputs.append(run(arm, network, requests, speech, args.batch))
            times.append(time.perf_counter() - start)
        first = first or outputs[1] + outputs[2]
        equal = sum(map(np.array_equal, first, outputs[1] + outputs[2]))
        cells = " | ".join(f"{seconds:.1f} s" for seconds in (*times, sum(times[1:])))
        print(f"| {arm} | {cells} | {equal} of {len(first)} |", flush=True)


if __name__ == "__main__":
    main()
