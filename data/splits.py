"""Naming and choosing the splits of a corpus or token dataset."""

import re
from collections.abc import Mapping

from qspt.core.errors import InputError


def split_name(name: str) -> str:
    """The spelling that `datasets` allows: `train-clean-100` becomes `train.clean.100`."""
    spelled = ".".join(re.findall(r"\w+", name)) or "train"
    return "all.rows" if spelled == "all" else spelled  # `datasets` keeps `all` for every split together.


def by_split_name[T](splits: Mapping[str, T], source: str) -> dict[str, T]:
    """`splits` under the names that `datasets` allows. Two that would share a name are refused."""
    names: dict[str, str] = {}
    for name in splits:
        if (first := names.setdefault(split_name(name), name)) != name:
            raise InputError(f"{source}: the splits '{first}' and '{name}' count as one name. Rename one.")
    return {spelled: splits[name] for spelled, name in names.items()}


def select_splits[T](
    splits: Mapping[str, T], wanted: str | None, source: str, required: bool
) -> dict[str, T]:
    """The splits that `wanted` lists, in either spelling, or all of them."""
    if wanted is None:
        if required and len(splits) > 1:
            raise InputError(f"{source} has several splits ({', '.join(splits)}). Choose with --split.")
        return dict(splits)
    names = by_split_name({name: name for name in splits}, source)
    chosen = {}
    for word in wanted.split(","):
        if not word.strip() or (name := names.get(split_name(word))) is None:
            raise InputError(f"{source} has no split '{word}'. It has: {', '.join(splits)}")
        chosen[name] = splits[name]
    return chosen
