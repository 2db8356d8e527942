"""What a recipe's file holds. An entry that is null is left out, so that an overlay can drop one."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from qspt.core.config import Settings, Values, build_settings, merge, parse_overrides, read_layers

SHIPPED = Path(__file__).parent

Name = Annotated[str, StringConstraints(pattern=r"^\w[\w-]{0,63}$")]  # It becomes part of a folder's name.
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
]


class Corpus(Settings):
    source: str
    options: dict[str, Any] = {}  # `split` and the filters.


class Step(Settings):
    """`options` are a command's, without their dashes. `launch` holds those of `accelerate launch`."""

    options: dict[str, Any] = {}
    launch: str | None = None


class Training(Step):
    """`set` holds the trailing `key=value` words."""

    set: dict[str, Any] = {}
    data: Names = ()
    valid: str | None = None


class Codec(Training):
    """`use` is any CODEC, or another codec of the recipe. `train` is a preset."""

    use: str | None = None
    train: str | None = None
    init: str | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.use is None) == (self.train is None):
            raise ValueError("give either `use` or `train`")
        if self.train and not self.data:
            raise ValueError("`train` needs `data`")
        if self.use and (self.data or self.valid or self.init or self.options or self.launch):
            raise ValueError("beside `use`, only `set` applies")
        return self


class Slm(Training):
    train: str
    codec: str
    data: Names = Field(min_length=1, max_length=1)
    tokenize: Step = Step()


class Evaluation(Step):
    """Without `codecs`, `slms` or `audio`, it scores every codec and speech LM."""

    corpus: str
    codecs: Names | None = None
    slms: Names | None = None
    audio: dict[Name, str] = {}  # Folders of files, by their system's name.


class Recipe(Settings):
    corpora: dict[Name, Corpus | None]
    codecs: dict[Name, Codec | None] = {}
    slms: dict[Name, Slm | None] = {}
    evaluations: dict[Name, Evaluation | None] = Field(min_length=1)


def load_recipe(recipe: str, overrides: Sequence[str] = ()) -> Recipe:
    """As a preset is read: a shipped name, a file, or several joined by `+`."""

    def join(base: Values, overlay: Values) -> Values:
        return merge(_in_full(base), overlay)

    values = reduce(join, [*read_layers(SHIPPED, recipe, "recipe", join), parse_overrides(overrides)])
    return build_settings(Recipe, _in_full(values), f"recipe '{recipe}'")


def _in_full(values: Values) -> Values:
    """With each entry that is a bare string as the one key that it is short for."""
    full = dict(values)
    for section, key in (("corpora", "source"), ("codecs", "use")):
        if isinstance(entries := values.get(section), dict):
            full[section] = {name: {key: x} if isinstance(x, str) else x for name, x in entries.items()}
    return full
