"""The recogniser that listens to outputs: any CTC or Whisper model that transformers loads."""

import json
from typing import Any

import numpy as np
import torch
from transformers import AutoFeatureExtractor, AutoModelForCTC, AutoTokenizer, WhisperForConditionalGeneration

from qspt.core.device import default_device
from qspt.core.errors import InputError, loading
from qspt.core.hashing import hash_weights
from qspt.core.hub import load_pretrained, model_file
from qspt.data.audio import resample
from qspt.eval.judges.running import listening, prepared
from qspt.eval.metrics.interface import SAMPLE_RATE

TRAINING_ONLY = ("masked_spec_embed",)  # Published checkpoints often lack it.


class AsrJudge:
    """Greedy decoding, with no language model."""

    def __init__(self, name: str, whisper_language: str) -> None:
        self.name, self.device = name, default_device()
        with loading("ASR judge", name, "--asr-judge"):
            self.is_whisper = (
                json.loads(model_file(name, "config.json").read_bytes())["model_type"] == "whisper"
            )
            kind = WhisperForConditionalGeneration if self.is_whisper else AutoModelForCTC
            self.model: Any = prepared(load_pretrained(kind, name, unused=TRAINING_ONLY, dtype=torch.float32))
            self.extractor = AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
            self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self.prompt = self._whisper_prompt(whisper_language) if self.is_whisper else {}

    def _whisper_prompt(self, language: str) -> dict[str, str]:
        config = self.model.generation_config
        multilingual = getattr(config, "is_multilingual", False)
        known = [token.strip("<|>") for token in config.lang_to_id] if multilingual else ["en"]
        if language not in known:
            raise InputError(
                f"'{self.name}' has no --whisper-language '{language}'. It has: {' '.join(known)}"
            )
        return {"language": language, "task": "transcribe"} if multilingual else {}

    def protocol(self) -> dict[str, Any]:
        return {"judge": self.name, "fingerprint": self._fingerprint(), "decoding": "greedy", **self.prompt}

    def _fingerprint(self) -> str:
        facts = [self.tokenizer.get_vocab(), getattr(self.extractor, "do_normalize", None)]
        weights = {key: t for key, t in self.model.state_dict().items() if not key.endswith(TRAINING_ONLY)}
        return hash_weights(weights, facts)

    def transcribe(self, wave: np.ndarray) -> str:
        wave = resample(wave, SAMPLE_RATE, self.extractor.sampling_rate)
        with listening(self.device):
            return (self._whisper(wave) if self.is_whisper else self._ctc(wave)).strip()

    def _features(self, wave: np.ndarray, **options: Any) -> Any:
        rate = self.extractor.sampling_rate
        return self.extractor(wave, sampling_rate=rate, return_tensors="pt", **options).to(self.device)

    def _ctc(self, wave: np.ndarray) -> str:
        return self.tokenizer.decode(self.model(**self._features(wave)).logits[0].argmax(-1).tolist())

    def _whisper(self, wave: np.ndarray) -> str:
        # Past 30 s, Whisper moves its window along by the timestamps that it predicts.
        long = len(wave) > self.extractor.n_samples
        padding = "longest" if long else "max_length"
        features = self._features(wave, truncation=False, padding=padding, return_attention_mask=True)
        ids = self.model.generate(**features, **self.prompt, return_timestamps=long, num_beams=1)
        return self.tokenizer.decode(ids[0], skip_special_tokens=True, clean_up_tokenization_spaces=False)
