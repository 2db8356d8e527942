"""Starting from an existing codec."""

from functools import cache
from pathlib import Path

from torch import Tensor, nn

from qspt.codec.loading import NAMED
from qspt.codec.qspt.codec import WEIGHTS, QsptCodec, read_config
from qspt.codec.training.generator import Generator
from qspt.core.checkpoint import saved_checkpoints
from qspt.core.errors import InputError, loading
from qspt.core.hub import model_file
from qspt.core.progress import log
from qspt.core.run import differences
from qspt.core.weights import load_strictly, read_weights


def start_from(name: str, codec: QsptCodec) -> str:
    """Give `codec` the weights of the codec `name`, which must be of its shape. Returns their fingerprint."""
    with loading("codec", name, "--init"):
        saved = read_config(folder := NAMED.get(name, name))
        earlier, current = (config.model.without_locations() for config in (saved, codec.saved))
        if changes := list(differences(earlier, current, "model")):
            raise InputError(f"the preset doesn't fit the codec '{name}': {'; '.join(changes[:5])}")
        if saved.frozen_digest != codec.saved.frozen_digest:
            parts = ", ".join(saved.model.frozen_parts().values())
            random = "" if saved.random_seed is None else f", with --random-init seed={saved.random_seed}"
            raise InputError(f"the preset's frozen parts are not those of '{name}': {parts}{random}")
        load_strictly(codec.model, read_weights(model_file(folder, WEIGHTS)), WEIGHTS)
    return codec.fingerprint


def reuse_training_parts(name: str, generator: Generator, discriminators: nn.Module | None) -> None:
    """Take over the training-only parts that the codec's last checkpoint holds in the same shape.

    New discriminators and heads pull a trained codec about until they have caught up.
    """
    checkpoints = saved_checkpoints(Path(NAMED.get(name, name)) / "checkpoints")

    @cache
    def read(file: str) -> dict[str, Tensor]:
        with loading("checkpoint of", name, "--init"):
            return read_weights(path) if checkpoints and (path := checkpoints[-1] / file).exists() else {}

    def reuse(label: str, module: nn.Module | None, file: str, prefix: str) -> None:
        if module is None:
            return
        saved = read(file)
        state = {key.removeprefix(prefix): value for key, value in saved.items() if key.startswith(prefix)}
        fits = {k: v.shape for k, v in state.items()} == {k: v.shape for k, v in module.state_dict().items()}
        if fits:
            module.load_state_dict(state)
        log.info("%s: %s", label, f"from the checkpoint of {name}" if fits else "new")

    # accelerate numbers its files in the order in which the modules were prepared.
    reuse("text decoder", generator.text_decoder, "model.safetensors", "text_decoder.")
    reuse("feature decoder", generator.feature_decoder, "model.safetensors", "feature_decoder.")
    reuse("discriminators", discriminators, "model_1.safetensors", "")
