"""A causal LM with a table and a head for each stream of speech codes."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from qspt.core.device import cast_parameters
from qspt.slm.backbone import cache_name
from qspt.slm.code_features import CodeFeatures
from qspt.slm.delay import EMPTY
from qspt.slm.layout import MARKER, SPEECH, TEXT, Layout
from qspt.slm.losses import summed_cross_entropy


class Output(NamedTuple):
    """hidden: [rows, positions, width]. text_logits: [chosen positions, vocabulary]."""

    hidden: Tensor
    text_logits: Tensor
    cache: Any


class SpeechNetwork(nn.Module):
    """Every module runs on every batch, in one order, if need be on no positions.

    ZeRO needs that: where one rank skips a head, it hangs or averages gradients of different weights.

    With `code_features`, a codebook's table and head have a row for each of that many features of its codes,
    in place of one for each code.
    """

    def __init__(self, lm: Any, layout: Layout, code_features: int = 0) -> None:
        super().__init__()
        self.lm, self.layout, self.cache_name = lm, layout, cache_name(lm)
        text_table, text_head = lm.get_input_embeddings(), lm.get_output_embeddings()
        classes = [layout.speech_end + 1, *layout.stream_sizes[1:]]
        derived = len(layout.codebook_sizes) if code_features else 0
        sizes = [code_features] * derived + classes[derived:]
        self.markers = nn.Embedding(len(layout.markers), text_table.embedding_dim)
        self.audio_tables = nn.ModuleList(nn.Embedding(size, text_table.embedding_dim) for size in sizes)
        self.audio_heads = nn.ModuleList(nn.Linear(text_head.in_features, size) for size in sizes)
        self.code_features: Any = nn.ModuleList(
            CodeFeatures(size, code_features) for size in classes[:derived]
        )

    @property
    def device(self) -> torch.device:
        return self.markers.weight.device

    @property
    def context(self) -> int:
        """The most positions that the LM takes."""
        return getattr(self.lm.config.get_text_config(), "max_position_embeddings", None) or sys.maxsize

    @property
    def attends(self) -> bool:
        """False for a purely recurrent LM, whose mask covers only the new positions."""
        return hasattr(self.lm.config.get_text_config(), "num_attention_heads")

    def cast(self, dtype: torch.dtype) -> None:
        cast_parameters(self, dtype)
        self.code_features.to(dtype)

    @torch.no_grad()
    def init_speech_weights(self, code_vectors: Sequence[Tensor] = ()) -> None:
        """New inputs start at the scale of the LM's own, and every code starts equally likely."""
        text_table = self.lm.get_input_embeddings()
        scale = float(
            text_table(torch.arange(min(text_table.num_embeddings, 4096), device=self.device)).std()
        )
        for weight in (*self.markers.parameters(), *self.audio_tables.parameters()):
            weight.normal_(std=scale)
        for weight in self.audio_heads.parameters():
            weight.zero_()
        for features, vectors, weight in zip(
            self.code_features, code_vectors, self.audio_tables.parameters()
        ):
            features.fill(vectors)
            weight.div_(features.values.norm(dim=1).mean())

    def embed(self, inputs: Tensor) -> Tensor:
        """[rows, positions, columns] -> [rows, positions, width]."""
        present, ids = (inputs != EMPTY)[..., None], inputs.clamp(min=0)
        parts = [self.markers(ids[:, :, MARKER]), self.lm.get_input_embeddings()(ids[:, :, TEXT])]
        parts += [self._code_inputs(n, ids[:, :, SPEECH + n]) for n in range(len(self.audio_tables))]
        total = parts[MARKER] * present[:, :, MARKER]
        for column, part in enumerate(parts[TEXT:], TEXT):
            total = total.addcmul(part, present[:, :, column])
        return total.to(self.markers.weight.dtype)

    def _code_inputs(self, stream: int, codes: Tensor) -> Tensor:
        if stream >= len(self.code_features):
            return self.audio_tables[stream](codes)
        features = self.code_features[stream].values
        # Through the module, or ZeRO-3 would not gather its weight.
        rows = self.audio_tables[stream](torch.arange(features.shape[1], device=codes.device))
        return features[codes] @ rows

    def code_logits(self, stream: int, hidden: Tensor) -> Tensor:
        """[positions, width] -> [positions, the stream's classes]."""
        scores = self.audio_heads[stream](hidden)
        return (
            F.linear(scores, self.code_features[stream].values)
            if stream < len(self.code_features)
            else scores
        )

    def run_lm(self, inputs: Tensor, text_at: Tensor, cache: Any = None, **options: Any) -> Output:
        """Run the LM, with its text head only at `text_at`: places among all the rows' positions, end to end.

        The positions are picked on their way into the head, so that whatever else this LM does around its
        head, such as scaling or capping the logits, still happens.
        """
        seen = []

        def pick(_: nn.Module, arguments: tuple[Tensor]) -> Tensor:
            seen.append(arguments[0])
            return arguments[0].flatten(0, 1).index_select(0, text_at)[None]

        with self.lm.get_output_embeddings().register_forward_pre_hook(pick):
            output = self.lm(inputs_embeds=self.embed(inputs), **{self.cache_name: cache}, **options)
        return Output(seen[0], output.logits.squeeze(0), output.get(self.cache_name))

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        """Summed cross-entropy of the text and of each stream: [1 + streams].

        inputs, targets: [rows, positions, columns], padded on the right, where a causal LM needs no mask.
        """
        columns = targets.flatten(0, 1).T[TEXT:]
        # Before the LM runs, since finding them waits for the GPU.
        text_at, *codes_at = ((column != EMPTY).nonzero()[:, 0] for column in columns)
        output = self.run_lm(inputs, text_at, use_cache=False)
        hidden = output.hidden.flatten(0, 1)
        sums = [summed_cross_entropy(output.text_logits, columns[0][text_at])]
        for stream, places in enumerate(codes_at):
            logits = self.code_logits(stream, hidden.index_select(0, places))
            sums.append(summed_cross_entropy(logits, columns[1 + stream][places]))
        return torch.stack(sums)
