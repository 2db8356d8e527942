"""From a recipe's values to words on a command line."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from qspt.core.errors import InputError

CONFIGS = Path(__file__).parents[1] / "accelerate"
CONFIG_OPTIONS = ("--config_file", "--config-file")
DEEPSPEED = re.compile(rb"^[^#\n]*distributed_type\W+DEEPSPEED", re.MULTILINE)


def flags(options: Mapping[str, Any]) -> list[str]:
    """`n_q: [1, 8]` gives `--n-q=1,8`. True gives a bare flag, and false or null nothing."""
    words = []
    for key, value in options.items():
        flag, text = (
            "--" + key.replace("_", "-"),
            ",".join(map(str, value)) if isinstance(value, list) else value,
        )
        if str(value).lower() == "true":
            words.append(flag)
        elif value is not None and str(value).lower() != "false":
            words.append(f"{flag}={text}")
    return words


def assignments(values: Mapping[str, Any], out: Path, prefix: str = "") -> Iterator[str]:
    """`key=value` words, with `{out}` as the recipe's folder."""
    for key, value in values.items():
        if isinstance(value, Mapping) and value:
            yield from assignments(value, out, f"{prefix}{key}.")
        else:
            text = (
                value.replace("{out}", str(out)) if isinstance(value, str) else json.dumps(value, default=str)
            )
            yield f"{prefix}{key}={text}"


def launcher_options(launch: str | None) -> tuple[str, ...] | None:
    """The name of a shipped config, such as `zero2`, stands for `--config_file` with its path."""
    if launch is None:
        return None
    try:
        words = shlex.split(launch)
    except ValueError as error:
        raise InputError(f"can't split `launch: {launch}` into words: {error}") from error
    if not words or words[0].startswith("-"):
        return tuple(words)
    shipped = {path.stem: path for path in sorted(CONFIGS.glob("*.yaml"))}
    if words[0] not in shipped:
        raise InputError(f"`launch: {launch}` must start with an option, or one of {', '.join(shipped)}")
    return "--config_file", str(shipped[words[0]]), *words[1:]


def uses_deepspeed(launch: Sequence[str]) -> bool:
    """Whether these options of `accelerate launch` ask for it, or name a config that does."""
    words = [part for word in launch for part in word.split("=", 1)]
    configs = [Path(value) for option, value in pairwise(words) if option in CONFIG_OPTIONS]
    asked = (DEEPSPEED.search(config.read_bytes()) for config in configs if config.is_file())
    return "--use_deepspeed" in words or "--use-deepspeed" in words or any(asked)
