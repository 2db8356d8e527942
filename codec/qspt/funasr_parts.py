"""The two modules of funasr that SenseVoice needs, without what importing funasr does to a process."""

import importlib.util
import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from types import ModuleType

from qspt.core.errors import require


def sensevoice_modules() -> tuple[ModuleType, ModuleType]:
    """The model's, and the front end's."""
    with contained(), _bare_package("funasr"):
        model = require("funasr.models.sense_voice.model", "sensevoice")
        return model, require("funasr.frontends.wav_frontend", "sensevoice")


@contextmanager
def contained() -> Iterator[None]:
    """funasr's modules print advice on ffmpeg, configure root logging and turn off all warnings."""
    # `logging.basicConfig` does nothing while the root logger has a handler.
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        with redirect_stdout(io.StringIO()), warnings.catch_warnings():
            yield
    finally:
        logging.root.removeHandler(placeholder)


@contextmanager
def _bare_package(name: str) -> Iterator[None]:
    """Skip its `__init__`, which takes seconds to import every model. A later import gets all of it."""
    if name in sys.modules or (spec := importlib.util.find_spec(name)) is None:
        yield
        return
    before = set(sys.modules)
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        yield
    finally:
        for module in set(sys.modules) - before:
            if module.partition(".")[0] == name:
                del sys.modules[module]
