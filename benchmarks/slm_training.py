"""Time `train-slm paper` steps against Hugging Face's Trainer on the same samples.

    python benchmarks/slm_training.py SOURCE --lm smol batch_size=32 micro_batch_size=4
    python benchmarks/slm_training.py SOURCE --lm 4b --pure-bf16

Each arm runs in its own process. Its first step is timed apart, because it may compile. `grouped` sorts all
timed samples by length, which is the best that Trainer's grouping can do. `kernels` also gets qspt's kernels,
allocator settings and, on a GPU, compiled layers. `plain+kernels` gets those without the grouping.
"Arithmetic" is an arm's products over those that the loss needs, which is about the most that can be saved.
"""

import json
import os
import resource
import tempfile
import time
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from measuring import each_arm
from plain_slm import ExtendedLM, collate
from slm_data import paper_settings, parser_for, token_dataset

from qspt.core.allocator import keep_freed_memory
from qspt.core.device import default_device
from qspt.core.onednn import use_onednn
from qspt.data.token_dataset import TokenDataset
from qspt.slm.backbone import build_backbone
from qspt.slm.batches import count_targets, step_samples
from qspt.slm.examples import Examples, transcripts, write_examples
from qspt.slm.kernels import compile_layers, training_kernels
from qspt.slm.layout import Layout
from qspt.slm.network import SpeechNetwork
from qspt.slm.training import trainer_for

ARMS = ("plain", "plain+kernels", "grouped", "kernels", "qspt")
os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")  # As qspt does, for every arm.
GPU = torch.cuda.is_available()


def now():
    if GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def linear_weights(lm):
    return sum(layer.weight.numel() for layer in lm.modules() if isinstance(layer, torch.nn.Linear))


def useful_flops(network, samples):
    """Six for each weight of the layers at each real position, and of each head at its own targets."""
    heads = [network.lm.get_output_embeddings(), *network.audio_heads]
    layers = linear_weights(network.lm) - heads[0].weight.numel()
    scored = sum(head.weight.numel() * int(count) for head, count in zip(heads, count_targets(samples)))
    return 6 * (layers * sum(len(sample.inputs) for sample in samples) + scored)


def run_qspt(args, settings, random_init, data, folder):
    with trainer_for(settings, data, folder / "run", random_init=random_init) as trainer:
        times = [now()]
        for step in range(1, args.steps + 2):
            trainer.train_step(step)
            times.append(now())
        steps = (step_samples(trainer.train, trainer.layout, settings, n) for n in range(2, args.steps + 2))
        return {"times": times, "flops": useful_flops(trainer.parts.network, list(chain(*steps)))}


def run_trainer(args, settings, random_init, data, folder):
    from transformers import Trainer, TrainerCallback, TrainingArguments

    with default_device():
        dtype = torch.bfloat16 if args.pure_bf16 else torch.float32
        own = settings.model_copy(update={"recompute": args.baseline_recompute})
        lm, tokenizer = build_backbone(own, transcripts(data, "lower"), random_init, dtype)
        layout = Layout(codebook_sizes=data.codebook_sizes, text_end=tokenizer.end)
        network = SpeechNetwork(lm, layout)
    network.init_speech_weights()
    model = ExtendedLM(network)
    del network
    write_examples(folder / "rows.arrow", data, layout, tokenizer, "lower")
    examples = Examples(folder / "rows.arrow", layout)
    first, *rest = (step_samples(examples, layout, settings, step) for step in range(1, args.steps + 2))
    timed = list(chain(*rest))
    timed = [timed[n] for n in np.random.default_rng(0).permutation(len(timed))]
    if not args.arm.startswith("plain"):
        timed.sort(key=lambda sample: -len(sample.inputs))
    times, size = [], args.baseline_batch or settings.micro_batch_size

    class Clock(TrainerCallback):
        def on_train_begin(self, *_, **__):
            times.append(now())

        on_step_end = on_train_begin

    class InOrder(Trainer):
        def _get_train_sampler(self, dataset=None):
            return torch.utils.data.SequentialSampler(self.train_dataset)

    arguments = TrainingArguments(
        folder / "run",
        per_device_train_batch_size=size,
        gradient_accumulation_steps=settings.batch_size // size,
        max_steps=args.steps + 1,
        bf16=settings.precision == "bf16" and not args.pure_bf16,
        use_cpu=not GPU,
        optim="adamw_torch_fused",
        save_strategy="no",
        remove_unused_columns=False,
        disable_tqdm=True,
    )
    # It plans for each new length, which would slow the baseline.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if "kernels" in args.arm and not GPU:
        use_onednn(model)
        keep_freed_memory()
    if "kernels" in args.arm and GPU:
        compile_layers(model.lm)
    with (
        training_kernels(default_device(), settings.precision, True)
        if "kernels" in args.arm
        else nullcontext()
    ):
        InOrder(model, arguments, collate, first + timed, callbacks=[Clock()]).train()
    passes = (timed[start : start + size] for start in range(0, len(timed), size))
    positions = sum(len(group) * max(len(sample.inputs) for sample in group) for group in passes)
    return {"times": times, "flops": 6 * linear_weights(model.lm) * positions}


def run_arm(args):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        settings, random_init = paper_settings(args.lm, folder, args.words)
        run = run_qspt if args.arm == "qspt" else run_trainer
        data = TokenDataset(args.source) if args.tokens else token_dataset(args.source, folder / "tokens")
        result = run(args, settings, random_init, data, folder)
    peak = (
        torch.cuda.max_memory_allocated()
        if GPU
        else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    )
    print(json.dumps({**result, "peak": peak, "samples": args.steps * settings.batch_size}))


def report(results):
    def seconds(result):
        return result["times"][-1] - result["times"][1]

    print("| Arm | Samples/s | qspt is | Arithmetic | First step | Peak memory | Useful TFLOP/s |")
    print("|---" * 7 + "|")
    ours = results.get("qspt")
    for arm, result in results.items():
        first, taken = result["times"][1] - result["times"][0], seconds(result)
        ratio = work = rate = ""
        if ours:
            ratio, work = f"{taken / seconds(ours):.2f}x", f"{result['flops'] / ours['flops']:.2f}x"
            rate = f"{ours['flops'] / taken / 1e12:.3g}"
        print(
            f"| {arm} | {result['samples'] / taken:.3g} | {ratio} | {work} | {first:.0f} s "
            f"| {result['peak'] / 1e9:.1f} GB | {rate} |"
        )


def main():
    parser = parser_for(__doc__)
    parser.add_argument("words", nargs="*", metavar="key=value", help="changes to the preset")
    parser.add_argument("--tokens", action="store_true", help="the source is a token dataset")
    parser.add_argument("--steps", type=int, default=3, help="timed steps")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--baseline-batch", type=int, help="Trainer's samples in a pass (default: qspt's)")
    parser.add_argument("--baseline-recompute", action="store_true", help="Trainer recomputes activations")
    parser.add_argument(
        "--pure-bf16", action="store_true", help="Trainer keeps no float32 weights or moments"
    )
    parser.add_argument("--arm", choices=ARMS, help="run one arm and print its times as JSON")
    args = parser.parse_intermixed_args()
    if args.arm:
        return run_arm(args)
    report(each_arm({arm: {} for arm in args.arms}))


if __name__ == "__main__":
    main()
