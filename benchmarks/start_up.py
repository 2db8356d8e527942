"""Where the time goes when one clip of about 3 s is transcribed in a new process.

python benchmarks/start_up.py SOURCE
"""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path


def stages(model, clip):
    marks = [("", time.perf_counter())]

    def done(stage):
        marks.append((stage, time.perf_counter()))

    from transformers import LlamaForCausalLM, MimiModel  # noqa: F401

    done("importing torch and transformers' two models")
    from qspt.slm import SpeechLM

    done("importing qspt")
    loaded = SpeechLM.from_pretrained(model)
    done("loading the codec and the LM")
    loaded.transcribe([clip])
    done("transcribing")
    for (_, start), (stage, end) in pairwise(marks):
        print(f"{stage}: {end - start:.1f} s", flush=True)


def main(source):
    from inputs import Inputs
    from measuring import QSPT, timed
    from slm_data import LMS

    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(argparse.Namespace(source=source, seed=0, lm=LMS["smol"]), Path(folder))
        words = inputs.slm("transcribe"), min(inputs.rows, key=lambda row: abs(row.seconds() - 3)).path
        timed([sys.executable, __file__, "--model", *words])
        print(f"the whole command: {timed([*QSPT, 'transcribe', *words]).seconds:.1f} s")
    print(f"qspt --help: {timed([*QSPT, '--help'], stdout=subprocess.DEVNULL).seconds:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", metavar="SOURCE", help="a corpus with text")
    parser.add_argument("--model", help="time this speech LM in this process; SOURCE is then one clip")
    args = parser.parse_args()
    stages(args.model, args.source) if args.model else main(args.source)
