"""Each feature as a user's Python program, for `everything.py`: `from_python.py FUNCTION ARGUMENTS...`."""

import sys
from pathlib import Path


def dump(manifest, codec, out):
    from qspt.codec import load_codec
    from qspt.codec.dump import dump_tokens
    from qspt.data import open_corpus

    dump_tokens(open_corpus(manifest), load_codec(codec), out)


def decode(tokens, codec, out):
    from qspt.codec import load_codec
    from qspt.codec.resynthesis import decode_dataset
    from qspt.data.token_dataset import TokenDataset

    decode_dataset(TokenDataset(tokens), load_codec(codec), out)


def evaluate(manifest, audio, metrics, judge, out):
    from qspt.data import open_corpus
    from qspt.eval.tasks import Scoring, evaluate_audio

    scoring = Scoring(metrics=metrics.split(","), asr_judge=judge, cache=f"{out}-cache")
    evaluate_audio(open_corpus(manifest), audio, out, scoring)


def train_codec(preset, manifest, out, *words):
    from qspt.codec.training import config, run
    from qspt.core.config import load_preset
    from qspt.data import open_corpus

    settings = load_preset(config.TrainSettings, config.PRESETS, preset, words)
    run.train_codec(settings, [open_corpus(manifest)], Path(out), random_init=True)


def train_slm(tokens, out, *words):
    from qspt.core.config import load_preset
    from qspt.data.token_dataset import TokenDataset
    from qspt.slm import settings, training

    chosen = load_preset(settings.TrainSettings, settings.PRESETS, "paper", words)
    training.train_slm(chosen, TokenDataset(tokens), Path(out))


def transcribe(model, *audio):
    from qspt.slm import SpeechLM

    print(*SpeechLM.from_pretrained(model).transcribe(audio), sep="\n")


def speak(model, text, out):
    from qspt.data.audio import write_wav
    from qspt.slm import Sampling, SpeechLM

    [speech] = SpeechLM.from_pretrained(model).speak([text], Sampling(temperature=0))
    write_wav(Path(out), speech.wave, speech.sample_rate)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
