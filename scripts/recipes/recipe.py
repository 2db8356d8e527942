"""What a recipe's file holds. An entry that is null is left out, so that an overlay can drop one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from qspt.core.config import Settings, load_preset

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


def _short_for(key: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class Recipe(Settings):
    corpora: dict[Name, Annotated[Corpus | None, _short_for("source")]]
    codecs: dict[Name, Annotated[Codec | None, _short_for("use")]] = {}
    slms: dict[Name, Slm | None] = {}
    evaluations: dict[Name, Evaluation | None] = Field(min_length=1)


def load_recipe(recipe: str, overrides: Sequence[str] = ()) -> Recipe:
    """As a preset is read: a shipped name, a file, or several joined by `+`."""
    return load_preset(Recipe, SHIPPED, recipe, overrides, "recipe")
