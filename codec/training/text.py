"""The autoregressive text loss of equation 1, and the parts that only it uses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from qspt.codec.qspt.compression import Compressed
from qspt.codec.qspt.config import TransformerConfig
from qspt.codec.qspt.queries import QueryLayers
from qspt.codec.qspt.sequences import Padded
from qspt.codec.qspt.transformer import FeedForward, steps
from qspt.codec.qspt.windows import causal
from qspt.codec.training.config import TextSettings
from qspt.core.device import at_least_float32
from qspt.core.errors import loading
from qspt.core.hashing import hash_weights
from qspt.core.hub import model_file
from qspt.data.text import normalize_text


class TextTokenizer:
    """BERT's tokenizer. `[CLS]` is the start token y_0, and `[SEP]` the last target."""

    def __init__(self, settings: TextSettings) -> None:
        from tokenizers import Tokenizer

        self.normalizer = settings.normalizer
        with loading("text tokenizer", settings.tokenizer, "text.tokenizer="):
            self.tokenizer = Tokenizer.from_file(str(model_file(settings.tokenizer, "tokenizer.json")))
            self.tokenizer.no_truncation()
            self.tokenizer.no_padding()
            self.tokenizer.encode_special_tokens = True  # A transcript that says "[SEP]" is just text.
            if len(self("")) != 2:
                raise ValueError("it must add a start and an end token, as BERT's does")
        self.size = self.tokenizer.get_vocab_size()

    def __call__(self, text: str) -> Tensor:
        return torch.tensor(self.tokenizer.encode(normalize_text(text, self.normalizer)).ids)

    def digest(self) -> str:
        return hash_weights({}, self.tokenizer.get_vocab())


class TextDecoder(nn.Module):
    """Runs text through the semantic compressor, as if it were concatenated after the queries.

    Queries never attend to text, so they are computed first, without it, and the text then reads their
    states. No transcript can reach a query, and inference runs the same query code as training.
    """

    def __init__(self, config: TransformerConfig, layers: int, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, config.dim)
        nn.init.normal_(self.embedding.weight, std=config.dim**-0.5)
        self.ffn = nn.ModuleList(FeedForward(config) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(config.dim), nn.Linear(config.dim, vocabulary)

    def forward(self, layers: QueryLayers, compressed: Compressed, tokens: Padded) -> Padded:
        """tokens: y_0 ... y_{M-1}, [batch, M]. The states that predict y_1 ... y_M, [batch, M, dim]."""
        queries, x = compressed.semantic, self.embedding(tokens.values)
        batch, length = tokens.values.shape
        at = queries.counts() + steps(x)
        source_at = torch.cat([steps(queries.values).expand(batch, -1), at], dim=1)
        allowed = torch.cat(
            [queries.mask()[:, None].expand(-1, length, -1), causal(x).expand(batch, -1, -1)], 2
        )
        for attention, states, ffn in zip(layers.self_attention, compressed.query_states, self.ffn):
            source = attention.norm(torch.cat([states, x], dim=1))  # type: ignore[operator]
            x = ffn(attention(x, at, source, source_at, allowed))
        return tokens.holding(self.norm(x))


def text_loss(
    decoder: TextDecoder, layers: QueryLayers, compressed: Compressed, transcripts: Sequence[Tensor]
) -> Tensor:
    """L_AR for each item, [batch]: the mean cross-entropy of its M next tokens. A transcript is [M + 1]."""
    states = decoder(layers, compressed, Padded.of([tokens[:-1] for tokens in transcripts]))
    logits = at_least_float32(decoder.head(torch.cat(states.items())))
    losses = F.cross_entropy(logits, torch.cat([tokens[1:] for tokens in transcripts]), reduction="none")
    return Padded.of(losses.split(states.lengths)).means()
