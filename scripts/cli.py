"""The `qspt` command: finds the subcommand, and turns errors into exit statuses."""

import argparse
import errno
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from qspt.core.errors import InputError, Stopped, TrainingError, first_line

COMMANDS = {
    "demo": "run the whole chain at small scale",
    "train-codec": "train a Q-SPT codec",
    "calibrate": "find the merging threshold for a frame rate",
    "tokenize": "turn a corpus into a token dataset",
    "decode": "turn a token dataset back into audio",
    "train-slm": "train a speech LM on ASR and TTS",
    "transcribe": "speech to text with a speech LM",
    "speak": "text to speech with a speech LM",
    "eval codec": "score a codec's reconstructions",
    "eval slm": "score a speech LM's ASR and TTS",
    "eval audio": "score any system's audio files",
    "report": "build a leaderboard from evaluations",
    "info": "show facts about a corpus, codec, token dataset or model",
}
# The system's errors that are the fault of a path, unlike a full disk.
BAD_PATH = (errno.EACCES, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _usage(prefix: str) -> str:
    lines = [f"  {name:<13}{job}" for name, job in COMMANDS.items() if name.startswith(prefix)]
    return "\n".join(["usage: qspt COMMAND ...", "", *lines, "", "`qspt COMMAND --help` explains each."])


def run(words: Sequence[str]) -> int:
    """Run one command line in this process, and return its exit status. Bad input raises `InputError`."""
    name = next((name for name in COMMANDS if name.split() == list(words[: len(name.split())])), None)
    if name is None:
        group = "eval" if list(words[:1]) == ["eval"] else ""
        if list(words[bool(group) :]) in (["-h"], ["--help"]) or not words:
            print(_usage(group))
            return 0
        raise InputError(f"unknown command '{' '.join(words[: 1 + bool(group)])}'\n{_usage(group)}")
    command = importlib.import_module(f"qspt.scripts.commands.{name.replace('-', '_').replace(' ', '_')}")
    parser = _Parser(f"qspt {name}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    args = parser.parse_intermixed_args(words[len(name.split()) :])

    from qspt.core.progress import show_messages

    show_messages()
    return command.run(args)


def main(words: Sequence[str] | None = None) -> int:
    return guarded(lambda: run(sys.argv[1:] if words is None else words))


def guarded(work: Callable[[], int]) -> int:
    """The exit status of `work`, with errors as messages on standard error."""
    # The hub warns about every anonymous request, and tokenizers about every fork.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    try:
        return work()
    except (InputError, TrainingError, Stopped) as error:
        print(f"qspt: {error}", file=sys.stderr)
        return error.exit_status
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else first_line(error)
        print(f"qspt: {cause}", file=sys.stderr)
        return InputError.exit_status if error.errno in BAD_PATH else 1
    except KeyboardInterrupt:
        return 130
