"""The commands that a recipe stands for. Each is checked here, before any runs."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from qspt.core.config import load_preset
from qspt.core.errors import InputError
from qspt.scripts import cli
from qspt.scripts.recipes.folders import Stage, digest, folder_for, stamp
from qspt.scripts.recipes.recipe import Codec, Evaluation, Recipe, Step
from qspt.scripts.recipes.sources import Source, open_source, together
from qspt.scripts.recipes.words import assignments, flags, launcher_options

# Options that never change a result.
FREE_OPTIONS = ("workers", "cache", "batch_seconds")


class Tokenizer(NamedTuple):
    """A codec: the argument of `--codec`, its trailing words, and what identifies it."""

    location: str
    words: tuple[str, ...]
    key: Any


class Plan:
    """`stages` are in order, and only those that some evaluation needs."""

    def __init__(self, recipe: Recipe, out: Path, allow_absent: bool = False) -> None:
        self.recipe, self.out, self._allow_absent = recipe, out, allow_absent
        self._stages: dict[tuple[str, str], Stage] = {}
        self._sources: dict[str, Source] = {}
        self.evaluations = [
            s for entry in recipe.evaluations.values() if entry for s in self._evaluate(entry)
        ]
        if not self.evaluations:
            raise InputError("the recipe evaluates nothing")
        self.stages = list(self._stages.values())

    def _add(self, kind: str, name: str, words: Sequence[Any], step: Step, key: Any, steps: int = 0) -> Stage:
        """Stages that would give the same result are one."""
        options = {key.replace("-", "_"): value for key, value in step.options.items()}
        key = [key, sorted(flags({k: v for k, v in options.items() if k not in FREE_OPTIONS}))]
        if fixed := options.keys() & {"out", "steps", "data", "valid", "init", "codec", "model", "audio"}:
            raise InputError(f"{name}: `options` can't hold '{min(fixed)}', which the recipe decides")
        # An evaluation's name is in its results, but a new name needs no new audio.
        result = digest([key, steps, name if kind == "evaluations" else None])
        if (kind, result) not in self._stages:
            taken = [stage.folder for stage in self._stages.values()]
            folder = folder_for(self.out / kind, name, digest(key), result, steps, taken)
            line = (*map(str, words), *flags(options), f"--out={folder}")
            try:
                cli.parse(line)
            except InputError as error:
                raise InputError(f"{name}: {error}") from error
            self._stages[kind, result] = Stage(line, launcher_options(step.launch), folder, result, steps)
        return self._stages[kind, result]

    def _source(self, name: str) -> Source:
        if name not in self._sources:
            self._sources[name] = open_source(_named(self.recipe.corpora, name, "corpus"), self._allow_absent)
        return self._sources[name]

    def _codec(self, name: str, parents: tuple[str, ...] = ()) -> Tokenizer:
        if name in parents:
            raise InputError(f"the codec '{name}' is made from itself")
        codec = _named(self.recipe.codecs, name, "codec")
        words = tuple(assignments(codec.set, self.out))
        if codec.use is None:
            stage = self._train_codec(name, codec, words, (*parents, name))
            return Tokenizer(str(stage.folder), (), stage.result)
        base = self._given(codec.use, name, (*parents, name))
        deciding = sorted(word for word in words if not word.startswith("python="))  # A peer's may move.
        return Tokenizer(base.location, (*base.words, *words), [base.key, deciding])

    def _given(self, codec: str, user: str, parents: tuple[str, ...]) -> Tokenizer:
        """Another codec of the recipe, or else any CODEC."""
        from qspt.codec.loading import is_named

        if codec != user and self.recipe.codecs.get(codec):
            return self._codec(codec, parents)
        return Tokenizer(codec, (), codec if is_named(codec) else stamp(codec))

    def _train_codec(self, name: str, codec: Codec, words: Sequence[str], parents: tuple[str, ...]) -> Stage:
        from qspt.codec.training.config import PRESETS, TrainSettings

        settings = load_preset(TrainSettings, PRESETS, str(codec.train), words)
        data = [self._source(corpus) for corpus in codec.data]
        line = ["train-codec", codec.train, *words, *together(name, data)]
        if codec.valid:
            valid = self._source(codec.valid)
            if valid.options.keys() - {"split"}:
                raise InputError(f"{name}: a codec's `valid` corpus can have a split, but no filters")
            valid.check_split_is_chosen(name)
            line += flags({"valid": valid.path, "valid_split": valid.split})
        init = self._given(codec.init, name, parents) if codec.init else None
        line += flags({"init": init and init.location})
        key = [settings.deciding(chosen_only=True), [source.key for source in data], init and init.key]
        return self._add("codecs", name, line, codec, key, settings.loop.steps)

    def _slm(self, name: str) -> tuple[Stage, Tokenizer]:
        from qspt.codec.peers.options import PEERS
        from qspt.slm.settings import PRESETS, TrainSettings

        slm = _named(self.recipe.slms, name, "speech LM")
        codec, words = self._codec(slm.codec), list(assignments(slm.set, self.out))
        settings = load_preset(TrainSettings, PRESETS, slm.train, words)

        def tokens(corpus: str) -> Stage:
            source = self._source(corpus)
            line = [
                "tokenize",
                source.path,
                *flags(source.options),
                f"--codec={codec.location}",
                *codec.words,
            ]
            return self._add("tokens", f"{slm.codec}-{corpus}", line, slm.tokenize, [source.key, codec.key])

        data, valid = tokens(slm.data[0]), tokens(slm.valid) if slm.valid else None
        # The trailing words are the preset's here, so a peer's options join its name.
        location = shlex.join([codec.location, *codec.words]) if codec.location in PEERS else codec.location
        given = {"data": data.folder, "split": self._splits(slm.data[0], name), "codec": location}
        given |= {"valid": valid.folder, "valid_split": self._splits(str(slm.valid), name)} if valid else {}
        key = [settings.deciding(chosen_only=True), data.result]
        line = ["train-slm", slm.train, *words, *flags(given)]
        return self._add("slms", name, line, slm, key, settings.loop.steps), codec

    def _splits(self, corpus: str, user: str) -> str | None:
        """Their names in its token dataset, where a single split is called train."""
        source = self._source(corpus)
        source.check_split_is_chosen(user)
        return source.split if source.has_several_splits else None

    def _evaluate(self, entry: Evaluation) -> list[Stage]:
        source, stages = self._source(entry.corpus), []
        everything = entry.codecs is None and entry.slms is None and not entry.audio

        def chosen(names: Sequence[str] | None, entries: Mapping[str, Any]) -> list[str]:
            dropped = {name for name, value in entries.items() if value is None}
            return [name for name in (entries if everything else names or ()) if name not in dropped]

        def add(task: str, name: str, words: Sequence[str], key: Any) -> None:
            line = ["eval", task, source.path, *flags(source.options), *words, f"--name={name}"]
            stages.append(self._add("evaluations", name, line, entry, [task, source.key, key]))

        for name in chosen(entry.codecs, self.recipe.codecs):
            codec = self._codec(name)
            add("codec", name, [f"--codec={codec.location}", *codec.words], codec.key)
        for name in chosen(entry.slms, self.recipe.slms):
            if self.recipe.codecs.get(_named(self.recipe.slms, name, "speech LM").codec, True) is None:
                continue  # It goes with its codec.
            model, codec = self._slm(name)
            add(
                "slm",
                name,
                [f"--model={model.folder}", f"--codec={codec.location}", *codec.words],
                model.result,
            )
        for name, folder in entry.audio.items():
            add("audio", name, [f"--audio={folder}"], [Path(folder).resolve(), stamp(folder)])
        return stages


def _named[T](entries: Mapping[str, T | None], name: str, kind: str) -> T:
    if (entry := entries.get(name)) is None:
        known = ", ".join(key for key, value in entries.items() if value) or "none"
        raise InputError(f"the recipe has no {kind} '{name}'. It has: {known}")
    return entry
