"""The peers by name, and the options of each."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from qspt.core.config import Settings, build_settings, parse_overrides
from qspt.core.errors import InputError

# Any of these can lead to code being run, if only through a pickle or a model's config.
LOCATIONS = ("python", "checkout", "checkpoint", "config", "sensevoice", "w2v", "qwen")


def _program(value: Path) -> Path:
    path = value.expanduser().absolute()  # Not resolved: an environment's interpreter is a link out of it.
    if not (path.is_file() and os.access(path, os.X_OK)):
        raise ValueError(f"there is no program at {value}")
    return path


def _existing(value: Path) -> Path:
    if not value.expanduser().exists():
        raise ValueError(f"there is no file or folder at {value}")
    return value.expanduser().absolute()


Location = Annotated[Path, AfterValidator(_existing)]


class PeerOptions(Settings):
    """A location that is left out stands for the peer's published files."""

    adapter: ClassVar[str]
    python: Annotated[Path, AfterValidator(_program)]
    checkpoint: Location | None = None

    def deciding(self) -> dict[str, Any]:
        """The options that change tokens."""
        return self.model_dump(exclude=set(LOCATIONS))


class FlexiCodecOptions(PeerOptions):
    adapter = "flexicodec_adapter.py"
    config: Location | None = None
    sensevoice: Location | None = None
    threshold: float = Field(0.867, gt=0, le=1)


class DualCodecOptions(PeerOptions):
    adapter = "dualcodec_adapter.py"
    w2v: Location | None = None
    model: Literal["12hz_v1", "25hz_v1"] = "12hz_v1"
    autocast: bool = False


class LmSptOptions(PeerOptions):
    adapter = "lmspt_adapter.py"


class OmniCodecOptions(PeerOptions):
    adapter = "omnicodec_adapter.py"
    checkout: Location
    config: Location | None = None
    qwen: Location | None = None


PEERS: dict[str, type[PeerOptions]] = {
    "flexicodec": FlexiCodecOptions,
    "dualcodec": DualCodecOptions,
    "lm-spt": LmSptOptions,
    "omnicodec": OmniCodecOptions,
}


def peer_options(name: str, options: Mapping[str, Any]) -> PeerOptions:
    if "python" not in options:
        raise InputError(f"{name} runs in an environment of its own. Add python=/that/environment/bin/python")
    return build_settings(PEERS[name], options, name)


def split_options(codec: str) -> tuple[str, dict[str, Any]]:
    """A peer's options may follow its name in one argument, as `train-slm` has no other place for them."""
    name, _, rest = codec.partition(" ")
    if name not in PEERS or Path(codec).is_dir():
        return codec, {}
    try:
        return name, parse_overrides(shlex.split(rest))
    except ValueError as error:
        raise InputError(f"can't split '{codec}' into words: {error}") from error


def check_given_again(name: str, stored: Mapping[str, Any], given: Mapping[str, Any]) -> None:
    """Refuse to use a location that only a dataset or model names."""
    locations = {key: value for key, value in {**stored, **given}.items() if key in LOCATIONS}
    if missing := [key for key, value in locations.items() if key not in given and value is not None]:
        words = shlex.join([name, *(f"{key}={value}" for key, value in locations.items() if value)])
        raise InputError(
            f"these tokens come from {name}, and a program or file that a dataset or model names is never "
            f"run. Give {', '.join(f'{key}=' for key in missing)} again. If you trust the recorded paths, "
            f"add: --codec {shlex.quote(words)}"
        )
