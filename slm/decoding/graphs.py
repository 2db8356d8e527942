"""Replaying a step's thousands of small kernels as one CUDA graph."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor


class Graphs:
    """One graph for each key. A key's step must always use the same shapes and the same stored tensors."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.known = device, dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]]()
        # cuBLAS's workspace belongs to a stream, and goes when any graph that was recorded on it does.
        self.stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def run(self, key: Hashable, step: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        """`step(inputs)`, which the next call may overwrite."""
        if key in self.known:
            graph, held, result = self.known[key]
            held.copy_(inputs)
            graph.replay()
            return result
        held = inputs.to(self.device)
        result = step(held)
        if held.is_cuda:  # That run was also the warm-up. Recording runs nothing, so no state moves twice.
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.stream, capture_error_mode="thread_local"):
                self.known[key] = graph, held, step(held)
        return result
