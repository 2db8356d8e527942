"""The `qspt` command: finds the subcommand, and turns errors into exit statuses."""

import argparse
import atexit
import errno
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import NoReturn

from qspt.core.errors import InputError, StageError, Stopped, TrainingError, first_line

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
    "run": "run a whole experiment from one YAML file",
    "info": "show facts about a corpus, codec, token dataset or model",
}
ITEMS_FAILED = 3  # The exit status of a command that finished, and listed failures.
# The system's errors that are the fault of a path, unlike a full disk.
BAD_PATH = (errno.EACCES, errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _usage(prefix: str) -> str:
    lines = [f"  {name:<13}{job}" for name, job in COMMANDS.items() if name.startswith(prefix)]
    return "\n".join(["usage: qspt COMMAND ...", "", *lines, "", "`qspt COMMAND --help` explains each."])


def _group(words: Sequence[str]) -> str:
    return "eval" if list(words[:1]) == ["eval"] else ""


def parse(words: Sequence[str]) -> tuple[ModuleType, argparse.Namespace]:
    """A command line's module and arguments. Nothing runs."""
    name = next((name for name in COMMANDS if name.split() == list(words[: len(name.split())])), None)
    if name is None:
        group = _group(words)
        raise InputError(f"unknown command '{' '.join(words[: 1 + bool(group)])}'\n{_usage(group)}")
    command = importlib.import_module(f"qspt.scripts.commands.{name.replace('-', '_').replace(' ', '_')}")
    parser = _Parser(f"qspt {name}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    return command, parser.parse_intermixed_args(words[len(name.split()) :])


def run(words: Sequence[str]) -> int:
    """Run one command line in this process, and return its exit status. Bad input raises `InputError`."""
    if not words or list(words[bool(_group(words)) :]) in (["-h"], ["--help"]):
        print(_usage(_group(words)))
        return 0
    command, args = parse(words)

    from qspt.core.progress import show_messages

    show_messages()
    return command.run(args)


def main(words: Sequence[str] | None = None) -> int:
    return guarded(lambda: run(sys.argv[1:] if words is None else words))


def exit_at_once(status: int) -> NoReturn:
    """Under ZeRO-3 the interpreter's teardown sometimes aborts, which would make a finished run fail."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


def guarded(work: Callable[[], int]) -> int:
    """The exit status of `work`, with errors as messages on standard error."""
    # The hub warns about every anonymous request, and tokenizers about every fork.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    try:
        return work()
    except (InputError, TrainingError, StageError, Stopped) as error:
        print(f"qspt: {error}", file=sys.stderr)
        return error.exit_status
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else first_line(error)
        print(f"qspt: {cause}", file=sys.stderr)
        return InputError.exit_status if error.errno in BAD_PATH else 1
    except KeyboardInterrupt:
        return 130
