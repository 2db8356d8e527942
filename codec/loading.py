"""From a `CODEC` argument to a codec."""

import importlib
import json
import re
from pathlib import Path
from typing import Any

import torch

from qspt.codec.dac import PUBLISHED as DAC
from qspt.codec.dac import Dac
from qspt.codec.interface import Codec
from qspt.codec.mimi.codec import PUBLISHED as MIMI
from qspt.codec.mimi.codec import Mimi
from qspt.codec.peers.codec import PeerCodec
from qspt.codec.peers.options import PEERS, check_given_again, split_options
from qspt.core.device import default_device
from qspt.core.errors import InputError, loading
from qspt.core.hub import model_file
from qspt.data.tokens import CodecRecord

NAMED = {"qspt-mini": str(Path(__file__).with_name("pretrained") / "qspt-mini"), "mimi": MIMI, "dac": DAC}
_FACTORY = re.compile(r"[A-Za-z_][\w.]*:[A-Za-z_]\w*")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_named(name: str) -> bool:
    """Whether it is one of qspt's own names, which come before a folder of that name."""
    return name in NAMED or name in PEERS


def is_factory(name: str) -> bool:
    return bool(_FACTORY.fullmatch(name))


def load_codec(codec: str | Path, /, device: str | torch.device | None = None, **options: Any) -> Codec:
    """Load a codec by its name, a folder, a hub id, or `module:factory` for your own `Codec`.

    The names are `qspt-mini`, `mimi`, `dac` and the peers, which need `python`, their own interpreter:
    `flexicodec`, `dualcodec`, `lm-spt` and `omnicodec`.
    `options` are the codec's inference options. A factory is called with them.
    """
    name, inline = split_options(str(codec))
    return _load(name, device, {**inline, **options})


def _load(name: str, device: str | torch.device | None, options: dict[str, Any]) -> Codec:
    if name in PEERS:
        return PeerCodec(name, options, device)
    with loading("codec", name, "--codec"):
        if is_factory(name):
            loaded = _from_factory(name, options)
        else:
            if not is_named(name) and Path(name).is_dir():
                name = str(Path(name).resolve())
            elif not is_named(name) and (not _HUB_ID.fullmatch(name) or Path(name).parent.is_dir()):
                names = ", ".join([*NAMED, *PEERS])
                raise InputError(
                    f"unknown codec '{name}': give {names}, a folder, a hub id or module:factory"
                )
            loaded = _from_files(NAMED.get(name, name), torch.device(device or default_device()), options)
    loaded.name, loaded.options = name, options
    return loaded


def _from_factory(name: str, options: dict[str, Any]) -> Codec:
    module, function = name.split(":")
    codec = getattr(importlib.import_module(module), function)(**options)
    if not isinstance(codec, Codec):
        raise TypeError(f"it returned {type(codec).__name__}, not a qspt.codec.Codec")
    return codec


def _from_files(model: str, device: torch.device, options: dict[str, Any]) -> Codec:
    try:
        config = json.loads(model_file(model, "config.json").read_bytes())
    except json.JSONDecodeError as error:
        raise ValueError(f"config.json is not valid JSON ({error})") from error
    kind = config.get("model_type") if isinstance(config, dict) else None
    if kind == "qspt":
        from qspt.codec.qspt.codec import QsptCodec

        return QsptCodec.from_pretrained(model, device, **options)
    if kind not in ("mimi", "dac"):
        raise ValueError(f"its model_type is {kind!r}, not 'qspt', 'mimi' or 'dac'")
    if options:
        title = "Mimi" if kind == "mimi" else "DAC"
        raise InputError(f"unknown key '{next(iter(options))}': {title} has no options")
    return Mimi(model, device) if kind == "mimi" else Dac(model, device)


def load_recorded_codec(
    record: CodecRecord,
    /,
    codec: str | Path | None = None,
    device: str | torch.device | None = None,
    **options: Any,
) -> Codec:
    """The codec behind a dataset or model. `codec` and `options` say where it is now, if it has moved."""
    if codec is None and is_factory(record.name):
        raise InputError(
            f"these tokens come from the factory '{record.name}', and code named in a file is never run. "
            f"If you trust it, give it again with --codec."
        )
    if codec is None and Path(record.name).is_absolute() and not Path(record.name).is_dir():
        raise InputError(f"the codec is no longer at {record.name}. Say where it is now with --codec.")
    # Only the user's own argument is split, or a recorded name could bring an interpreter with it.
    name, inline = split_options(str(codec)) if codec else (record.name, {})
    given = {**inline, **options}
    if name in PEERS:
        check_given_again(name, record.options, given)
    loaded = _load(name, device, {**record.options, **given})
    if loaded.fingerprint != record.fingerprint:
        raise InputError(
            f"the codec '{loaded.name}' has fingerprint {loaded.fingerprint}, but these tokens come from "
            f"{record.fingerprint}. Give that codec with --codec."
        )
    return loaded
