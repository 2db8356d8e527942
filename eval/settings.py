"""What to measure, and with which models."""

from pathlib import Path

from pydantic import PositiveInt

from qspt.core.config import Settings


class Scoring(Settings):
    """What all tasks take. `workers` and `cache` never change a score."""

    metrics: tuple[str, ...] | None = None  # None is every metric that suits the task.
    asr_judge: str = "facebook/hubert-large-ls960-ft"
    sim_judge: str = "k2-fsa/TTS_eval_models"  # The hub's copy of UniSpeech's wavlm_large_finetune.pth.
    utmos_judge: str = "k2-fsa/TTS_eval_models"  # And of SpeechMOS's utmos22_strong.
    whisper_language: str = "en"  # What a multilingual Whisper judge is told that it hears.
    whisper_normalizer: str = "openai/whisper-tiny"  # Its normalizer.json serves `wer_whisper`.
    workers: PositiveInt | None = None  # Clips scored at once. None is one for each core.
    cache: Path | None = None  # A folder of scores that evaluations share. None is `default_cache`.
