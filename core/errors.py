"""The errors that reach users as one message, with no traceback."""

import importlib
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


class InputError(Exception):
    """Something the user gave can't be used."""

    exit_status = 2


class TrainingError(Exception):
    """Training can't go on."""

    exit_status = 1


class StageError(Exception):
    """A command that ran in other processes did not finish. They have said why."""

    def __init__(self, message: str, exit_status: int) -> None:
        super().__init__(message)
        self.exit_status = exit_status


class Stopped(Exception):
    """SIGTERM or SIGINT ended training after a checkpoint was saved."""

    def __init__(self, signal_number: int, step: int) -> None:
        super().__init__(f"stopped after step {step}. The same command resumes from there.")
        self.exit_status = 128 + signal_number


def first_line(error: BaseException) -> str:
    """A library's error, cut down to what fits in one of our messages."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        # This interpreter has qspt already, so pip fetches only the extra's packages.
        command = shlex.join([sys.executable, "-m", "pip", "install", f"qspt[{extra}]"])
        raise InputError(f"can't import {module} ({first_line(error)}). Run: {command}") from error


@contextmanager
def loading(role: str, name: str, option: str) -> Iterator[None]:
    """Report any failure to load a model by its name and the option that replaces it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = first_line(error).rstrip(".")
        raise InputError(f"can't load the {role} '{name}': {cause}. Name another with {option}.") from error
