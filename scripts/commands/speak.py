"""Speak a text into a WAV file."""

import argparse
import os
from pathlib import Path

from qspt.core.errors import InputError
from qspt.scripts.arguments import add_codec, add_sampling, codec_options, sampling_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a speech LM's folder")
    parser.add_argument("text", metavar="TEXT", help="what to say, in quotes")
    add_codec(parser, recorded=True)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the .wav file to write")
    parser.add_argument("--voice", metavar="AUDIO", help="a few seconds of the voice to speak in")
    add_sampling(parser)


def run(args: argparse.Namespace) -> int:
    _check_out(args.out)

    from qspt.core.progress import log
    from qspt.data.audio import audio_duration, write_wav
    from qspt.slm import SpeechLM
    from qspt.slm.token_model import speakable

    sampling = sampling_from(args)
    speakable(args.text)
    if args.voice is not None:
        audio_duration(args.voice)  # Finds a missing or unreadable file before the model loads.
    model = SpeechLM.from_pretrained(args.model, args.codec, **codec_options(args))
    [speech] = model.speak([args.text], sampling, args.voice)
    write_wav(args.out, speech.wave, speech.sample_rate)
    log.info("Wrote %.1f s to %s", len(speech.wave) / speech.sample_rate, args.out)
    if speech.stop_reason == "length":
        log.warning("The speech was cut off at its length cap. Try another --seed.")
    return 0


def _check_out(path: Path) -> None:
    if path.suffix.lower() != ".wav" or path.is_dir():
        raise InputError(f"--out must name a .wav file, not {path}")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"can't write to {path}: {folder} is not a writable folder")
