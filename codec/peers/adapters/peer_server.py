"""What an adapter provides, and the loop that answers qspt's requests with it."""

from __future__ import annotations

import os
import queue
import random
import sys
import threading
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from peer_weights import hash_tensors
from peer_wire import Message, receive, send
from torch import Tensor


class Adapter(ABC):
    """Built from `device`, which is "cpu" or "cuda", and the peer's options as keywords."""

    sample_rate: int
    hop: int  # Samples in a frame, or in the shortest one at a variable rate.
    codebook_sizes: list[int]
    weights: dict[str, Tensor]  # What was trained and is used at inference.
    frozen: dict[str, Tensor] = {}  # Pretrained parts, which are hashed but not counted.
    config: Any = None  # As JSON, what tokens depend on besides weights and options.
    max_frame_length: int = 1
    frame_rate: float | None = None  # The nominal one, if the rate is variable.
    longest_seconds: float | None = None  # Where the peer would cut a clip short.

    @abstractmethod
    def encode(self, wave: Tensor, n_q: int) -> tuple[Tensor, Tensor | None]:
        """From [samples] to codes [at least n_q, frames] and, at a variable rate, lengths [frames]."""

    @abstractmethod
    def decode(self, codes: Tensor, lengths: Tensor | None) -> Tensor:
        """From [streams, frames] to a wave, which may have leading dimensions of one."""


def stack_streams(semantic: Tensor, acoustic: Tensor | None) -> Tensor:
    """From [1, 1, frames] and [1, streams - 1, frames] to [streams, frames]."""
    return semantic[0] if acoustic is None else torch.cat([semantic[0], acoustic[0]])


def split_streams(codes: Tensor) -> tuple[Tensor, Tensor | None]:
    return codes[None, :1], codes[None, 1:] if len(codes) > 1 else None


def serve(build: Callable[..., Adapter]) -> None:
    """Answer on the pipes that the arguments name. The first request loads the peer."""
    incoming, outgoing = (int(word) for word in sys.argv[1:])
    del sys.argv[1:]  # A peer may parse them.
    os.set_inheritable(outgoing, False)  # Or a program that the peer starts would hide this one's end.
    requests: queue.SimpleQueue[Message] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(os.fdopen(incoming, "rb"), requests), daemon=True).start()
    replies, server = os.fdopen(outgoing, "wb"), _Server(build)
    send(replies, _reply(server.load, requests.get()))
    while True:
        send(replies, _reply(server.run, requests.get()))


def _listen(pipe: IO[bytes], requests: queue.SimpleQueue[Message]) -> None:
    """The pipe closes however the parent ends, and this thread sees that even while the peer is busy."""
    try:
        while True:
            requests.put(receive(pipe))
    finally:
        os._exit(0)


def _reply(work: Callable[[Message], Message], request: Message) -> Message:
    try:
        return work(request)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        ours = Path(place.filename).parent == Path(__file__).parent
        text = " ".join(str(error).split())[:400]
        return {
            "error": text if ours else f"{type(error).__name__}: {text} ({place.filename}:{place.lineno})"
        }


class _Server:
    def __init__(self, build: Callable[..., Adapter]) -> None:
        self.build = build

    def load(self, request: Message) -> Message:
        device = torch.device(request["devices"][0 if torch.cuda.is_available() else -1])
        if device.type == "cuda":
            torch.cuda.set_device(device.index or 0)
        self.device, threads = device.type, torch.get_num_threads()
        self.adapter = adapter = self.build(self.device, **request["options"])
        # Peers change these as they load, and each can change the rounding.
        torch.set_num_threads(threads)
        torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
        torch.backends.cudnn.allow_tf32 = False
        shared = ("sample_rate", "hop", "codebook_sizes", "config", "max_frame_length", "frame_rate")
        return {
            **{key: getattr(adapter, key) for key in (*shared, "longest_seconds")},
            "weights": hash_tensors([*adapter.weights.values(), *adapter.frozen.values()]),
            "parameters": sum(
                t.numel() for t in adapter.weights.values() if isinstance(t, torch.nn.Parameter)
            ),
        }

    @torch.no_grad()
    def run(self, request: Message) -> Message:
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)  # A clip's result must not depend on the clips before it.
        tensor = partial(torch.as_tensor, device=self.device)
        if request["call"] == "encode":
            codes, lengths = self.adapter.encode(tensor(request["wave"]), request["n_q"])
            return {"codes": _integers(codes), "lengths": None if lengths is None else _integers(lengths)}
        lengths = None if request["lengths"] is None else tensor(request["lengths"]).long()
        wave = self.adapter.decode(tensor(request["codes"]).long(), lengths)
        return {"wave": wave.flatten().float().cpu().numpy()}


def _integers(values: Tensor) -> np.ndarray:
    return values.long().cpu().numpy()
