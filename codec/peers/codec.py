"""A peer behind the codec interface."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from qspt.codec.interface import Codec
from qspt.codec.peers.adapters.peer_wire import Message
from qspt.codec.peers.child import Child, PeerError
from qspt.codec.peers.options import LOCATIONS, peer_options
from qspt.core.device import default_device
from qspt.core.errors import InputError
from qspt.core.progress import log
from qspt.data.audio import AudioError, fit_length
from qspt.data.tokens import Tokens, Windowing

WHOLE_SECONDS, CORE_SECONDS, CONTEXT_SECONDS = 40, 24, 2.4
LEAST_FRAMES = 4  # The peers' feature extractors and convolutions fail on less.


class PeerCodec(Codec):
    """One clip at a time, since in every peer a batch's padding changes the codes."""

    pass_seconds = 0

    def __init__(self, name: str, options: Mapping[str, Any], device: str | torch.device | None) -> None:
        self.name, self._chosen = name, peer_options(name, options)
        self.options = self._chosen.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        # The peer's torch may have a GPU where ours has none, or the reverse.
        gpu = f"cuda:{default_device().index or 0}"
        self._devices = [gpu, "cpu"] if device is None else [str(device)]
        self._lock = threading.Lock()
        self._facts = facts = self._start()
        self.sample_rate, self.hop = facts["sample_rate"], facts["hop"]
        self.frame_rate = facts["frame_rate"] or self.sample_rate / self.hop
        self.codebook_sizes, self.max_frame_length = tuple(facts["codebook_sizes"]), facts["max_frame_length"]
        longest = min(WHOLE_SECONDS, facts["longest_seconds"] or WHOLE_SECONDS)
        seconds = longest, min(CORE_SECONDS, longest - 2 * CONTEXT_SECONDS), CONTEXT_SECONDS
        whole, core, context = (round(length * self.sample_rate) // self.hop for length in seconds)
        self.windowing = Windowing(hop=self.hop, whole=whole, core=core, context=context)

    @property
    def label(self) -> str:
        return " ".join([self.name, *(f"{k}={v}" for k, v in self.options.items() if k not in LOCATIONS)])

    def encode_waves(self, waves: list[np.ndarray], n_q: int) -> list[Tokens]:
        padded = (fit_length(wave, max(len(wave), LEAST_FRAMES * self.hop)) for wave in waves)
        replies = (self._ask({"call": "encode", "wave": wave, "n_q": n_q}) for wave in padded)
        return [Tokens(reply["codes"], frame_lengths=reply["lengths"]) for reply in replies]

    def decode_tokens(self, tokens: list[Tokens]) -> list[np.ndarray]:
        requests = ({"call": "decode", "codes": item.codes, "lengths": item.frame_lengths} for item in tokens)
        return [self._ask(request)["wave"] for request in requests]

    def weights(self) -> Mapping[str, torch.Tensor]:
        """The weights stay in the child, and their hash stands in for them."""
        return {"content": torch.tensor(list(bytes.fromhex(self._facts["weights"])), dtype=torch.uint8)}

    def settings(self) -> Mapping[str, Any]:
        return {"peer": self.name, "options": self._chosen.deciding(), "config": self._facts["config"]}

    def parameter_count(self) -> int:
        return self._facts["parameters"]

    def close(self) -> None:
        """End the child, which frees its memory. The next call starts another."""
        self._child.stop()

    def _start(self) -> Message:
        python, options = self._chosen.python, self._chosen.model_dump(mode="json", exclude={"python"})
        log.info("Loading %s under %s", self.name, python)
        try:
            self._child = Child(python, self._chosen.adapter)
            return self._child.ask({"options": options, "devices": self._devices})
        except PeerError as error:
            raise InputError(f"can't load {self.name} under {python}: {error}") from error

    def _ask(self, request: Message) -> Message:
        with self._lock:
            if not self._child.running and self._start() != self._facts:
                self.close()
                raise InputError(f"{self.name} had to start again, and its files have changed")
            try:
                return self._child.ask(request)
            except PeerError as error:
                raise AudioError(f"{self.name} failed to {request['call']}: {error}") from error
