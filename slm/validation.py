"""What a model in training makes of held-out rows: its word error rate, and speech to listen to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from qspt.codec import Codec
from qspt.core.tracking import Tracker
from qspt.data.batching import spread
from qspt.slm.examples import Examples
from qspt.slm.settings import SlmLoopSettings
from qspt.slm.token_model import TokenModel

WordErrorRate = Callable[[Sequence[str], Sequence[str]], float]  # Of references and hypotheses, in percent.


@dataclass(frozen=True)
class Samples:
    """Without `wer` nothing is transcribed, and without `codec` nothing is spoken."""

    examples: Examples
    settings: SlmLoopSettings
    wer: WordErrorRate | None
    codec: Codec | None

    @property
    def wanted(self) -> bool:
        return bool((self.wer and self.settings.valid_transcripts) or self.settings.valid_clips)

    def score(self, model: TokenModel, step: int, tracker: Tracker) -> dict[str, float]:
        def rows(count: int) -> list:
            return [self.examples[row] for row in spread(len(self.examples), count)]

        if self.codec:
            spoken = model.speak_tokens(
                [model.tokenizer.decode(text) for text, _ in rows(self.settings.valid_clips)]
            )
            for number, wave in enumerate(self.codec.decode([tokens for tokens, _ in spoken])):
                tracker.audio(step, f"tts/{number}", wave, self.codec.sample_rate)
        if not self.wer or not self.settings.valid_transcripts:
            return {}
        texts, streams = zip(*rows(self.settings.valid_transcripts))
        heard = model.transcribe_tokens([model.config.layout.to_tokens(item) for item in streams])
        return {"asr_wer": self.wer(list(map(model.tokenizer.decode, texts)), [item.text for item in heard])}
