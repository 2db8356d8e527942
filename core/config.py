"""Typed settings, read from YAML presets and `key=value` words."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from qspt.core.errors import InputError


class Settings(BaseModel):
    """A group of settings: checked when built, fixed afterwards, and with no unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


Values = dict[str, Any]


def build_settings[S: BaseModel](kind: type[S], values: Mapping[str, Any], origin: str) -> S:
    """Check `values`, and report the first fault by its dotted key."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        faults = error.errors()
        fault = next((f for f in faults if f["type"] == "extra_forbidden"), faults[0])
        key, group = _locate(kind, fault["loc"])
        if fault["type"] == "extra_forbidden":
            known = f". The keys there are: {', '.join(group)}" if group else ""
            raise InputError(f"{origin}: unknown key '{key}'{known}") from error
        message = fault["msg"].removeprefix("Value error, ")
        raise InputError(f"{origin}: {key + ': ' if key else ''}{message}") from error


def _locate(kind: Any, location: Sequence[str | int]) -> tuple[str, Mapping[str, Any]]:
    """A fault's dotted key, and the fields beside it. pydantic adds a group's `kind`, which is no key."""
    names, group, tagged = [], dict[str, Any](), False
    for part in location:
        if tagged:
            kind = next(k for k in get_args(kind) if part in get_args(k.model_fields["kind"].annotation))
            tagged = False
        else:
            names.append(str(part))
            group = getattr(kind, "model_fields", {})
            field = group.get(str(part))
            kind, tagged = field and field.annotation, bool(field and field.discriminator)
    return ".".join(names), group


def merge(base: Mapping[str, Any], overlay: Mapping[str, Any]) -> dict[str, Any]:
    """`base` with `overlay` on top. Nested groups merge; lists and values are replaced.

    A group that changes its `kind` starts afresh, since each kind has its own keys.
    """
    if "kind" in base and overlay.get("kind", base["kind"]) != base["kind"]:
        return dict(overlay)
    merged = dict(base)
    for key, value in overlay.items():
        both = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if both else value
    return merged


def parse_overrides(words: Sequence[str]) -> dict[str, Any]:
    """Turn words such as `optim.lr=1e-4` into nested values."""
    values: dict[str, Any] = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not key or not equals:
            raise InputError(f"'{word}' is not of the form key=value")
        try:
            # A scalar stays text, for its field to convert: YAML would read `no` or `1_0` by its own rules.
            value: Any = yaml.safe_load(text) if text.startswith(("[", "{")) or text == "null" else text
        except yaml.YAMLError as error:
            raise InputError(f"'{word}' has no valid YAML value") from error
        for part in reversed(key.split(".")):
            value = {part: value}
        values = merge(values, value)
    return values


def load_preset[S: BaseModel](kind: type[S], folder: Path, preset: str, overrides: Sequence[str] = ()) -> S:
    """Read `preset`, then apply the `key=value` words.

    A preset is a name in `folder`, a YAML file, or several of those joined by `+`, later ones on top.
    A file may start from others with `extends: paper+no-text-loss`.
    """
    layers = [*read_layers(folder, preset, "preset"), parse_overrides(overrides)]
    return build_settings(kind, reduce(merge, layers), f"preset '{preset}'")


def read_layers(
    folder: Path,
    preset: str,
    noun: str,
    join: Callable[[Values, Values], Values] = merge,
    here: Path = Path(),
    parents: tuple[Path, ...] = (),
) -> Iterator[Values]:
    """The values of each file that `preset` names, joined to those that it extends."""
    shipped = {path.stem: path for path in sorted(folder.rglob("*.yaml"))}
    for name in [preset] if (here / preset).is_file() else preset.split("+"):
        path = shipped.get(name, here / name).resolve()
        if not path.is_file():
            raise InputError(f"unknown {noun} '{name}': give a YAML file or one of {', '.join(shipped)}")
        if path in parents:
            raise InputError(f"{path} extends itself")
        layer = _read_yaml(path)
        if "extends" in layer:
            bases = read_layers(folder, str(layer.pop("extends")), noun, join, path.parent, (*parents, path))
            layer = reduce(join, [*bases, layer])
        yield layer


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps the last of two equal keys, which would drop a group of settings without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in keys[:place]:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key '{key.value}'")
        return super().construct_mapping(node, deep)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            values = yaml.load(file, _UniqueKeyLoader)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold `key: value` lines")
    return values
