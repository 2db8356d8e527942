"""A trained speech LM with its codec: speech to text, and text to speech."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike

from qspt.codec import Codec, Tokens, load_recorded_codec
from qspt.codec.interface import as_wave
from qspt.core.device import default_device
from qspt.core.errors import InputError
from qspt.core.onednn import use_onednn
from qspt.core.progress import log
from qspt.data.audio import read_audio, resample
from qspt.data.utterance import Utterance
from qspt.slm.folder import ModelParts, load_parts, read_config, save_model
from qspt.slm.generation import StopReason, generate_frames
from qspt.slm.sampling import Sampling
from qspt.slm.seen import utterance_key
from qspt.slm.splitting import split_wave
from qspt.slm.streaming import SpeechStream
from qspt.slm.token_model import TokenModel, Transcript

Audio = str | Path | ArrayLike


class Speech(NamedTuple):
    """`stop_reason` is "end" if the model ended the speech, and "length" if the cap cut it off."""

    wave: np.ndarray
    sample_rate: int
    tokens: Tokens
    stop_reason: StopReason


class SpeechLM(TokenModel):
    def __init__(self, parts: ModelParts, codec: Codec) -> None:
        super().__init__(parts)
        self.codec = codec

    @classmethod
    def from_pretrained(
        cls,
        folder: str | Path,
        /,
        codec: str | Path | None = None,
        *,
        lm_dtype: torch.dtype | None = None,
        merge_lora: bool | None = None,
        **codec_options: Any,
    ) -> "SpeechLM":
        """Load onto the GPU, if there is one. `codec` says where the recorded codec is now.

        By default a GPU runs the LM in the precision that it trained in, and a CPU in float32. LoRA is
        merged only in float32.
        """
        if lm_dtype not in (None, torch.float32, torch.bfloat16) or merge_lora not in (None, True, False):
            raise InputError("lm_dtype is torch.float32 or torch.bfloat16, and merge_lora is True or False")
        config = read_config(folder)
        loaded_codec = load_recorded_codec(config.codec, codec, **codec_options)
        parts = load_parts(Path(folder), config, default_device(), lm_dtype, merge_lora)
        use_onednn(parts.network)
        if notice := config.random_init_notice():
            log.warning(notice)
        return cls(parts, loaded_codec)

    def save_pretrained(self, folder: str | Path) -> None:
        config = self.config.model_copy(update={"codec": self.codec.record()})
        parts = ModelParts(config, self.network, self.tokenizer, self._seen)
        save_model(Path(folder), parts, self.network.state_dict())

    @property
    def random_init(self) -> bool:
        """Whether a pretrained part, of the LM or of its codec, was replaced by random weights."""
        return self.config.random_init or self.config.codec.random_init

    @property
    def fingerprint(self) -> str:
        """A hash of the weights and settings, as they were saved."""
        return self.config.fingerprint

    def trained_on(self, utterances: Iterable[Utterance]) -> list[str]:
        """The ids of those whose id and text were together in the training data."""
        found = []
        for utterance in utterances:
            key = utterance_key(utterance.id, utterance.text or "")
            if key in self._seen[np.searchsorted(self._seen, key) :][:1]:
                found.append(utterance.id)
        return found

    def transcribe(self, audio: Sequence[Audio], sample_rate: int | None = None) -> list[str]:
        """The text of each file, or of each wave at `sample_rate`. One that is cut off is logged."""
        transcripts = self.transcripts(audio, sample_rate)
        for number, (item, transcript) in enumerate(zip(audio, transcripts)):
            if transcript.stop_reason == "length":
                name = item if isinstance(item, str | Path) else f"wave {number}"
                log.warning("The transcript of %s was cut off at its length cap.", name)
        return [transcript.text for transcript in transcripts]

    def transcripts(self, audio: Sequence[Audio], sample_rate: int | None = None) -> list[Transcript]:
        """`transcribe`, with each text's stop reason."""
        if isinstance(audio, str | Path):
            raise InputError("give a list of files or waves, even for one")
        rate = self.codec.sample_rate
        most = int(self.longest_frames * rate / self.codec.frame_rate)
        waves = (self._wave(item, sample_rate) for item in audio)
        return self._transcribe_pieces([self.codec.encode(split_wave(w, most, rate), rate, 1) for w in waves])

    def speak(
        self,
        texts: Sequence[str],
        sampling: Sampling | None = None,
        voice: Audio | None = None,
        voice_rate: int | None = None,
    ) -> list[Speech]:
        """Speech for each text, at the codec's rate. `voice` is a file, or a wave at `voice_rate`."""
        return self.speak_as(texts, [voice] * len(texts), sampling, voice_rate)

    def speak_as(
        self,
        texts: Sequence[str],
        voices: Sequence[Audio | None],
        sampling: Sampling | None = None,
        voice_rate: int | None = None,
    ) -> list[Speech]:
        """`speak`, with a voice of its own for each text."""
        if isinstance(texts, str):
            raise InputError("give a list of texts, even for one")
        distinct = {id(voice): voice for voice in voices}
        encoded = {key: self._voice(voice, voice_rate) for key, voice in distinct.items()}
        spoken = self.speak_tokens(texts, sampling, [encoded[id(voice)] for voice in voices])
        waves = self.codec.decode([tokens for tokens, _ in spoken])
        return [Speech(wave, self.codec.sample_rate, *result) for wave, result in zip(waves, spoken)]

    def stream(
        self,
        text: str,
        sampling: Sampling | None = None,
        voice: Audio | None = None,
        voice_rate: int | None = None,
    ) -> SpeechStream:
        """`speak` for one text, in chunks that come while the rest is generated."""
        if not isinstance(text, str):
            raise InputError("give one text to stream")
        requests = self._speech_requests(text, self._voice(voice, voice_rate))
        frames = (generate_frames(self.network, request, sampling or Sampling()) for request in requests)
        return SpeechStream(chain.from_iterable(frames), self.codec, self.config.layout)

    def _wave(self, item: Audio, sample_rate: int | None, option: str = "sample_rate") -> np.ndarray:
        if isinstance(item, str | Path):
            return read_audio(item, self.codec.sample_rate)
        if sample_rate is None:
            raise InputError(f"a wave needs its {option}")
        return resample(as_wave(item, "a wave"), sample_rate, self.codec.sample_rate)

    def _voice(self, voice: Audio | None, sample_rate: int | None) -> Tokens | None:
        if voice is None:
            return None
        streams = len(self.config.layout.codebook_sizes)
        return self.codec.encode(
            [self._wave(voice, sample_rate, "voice_rate")], self.codec.sample_rate, streams
        )[0]
