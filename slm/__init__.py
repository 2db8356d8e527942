"""Speech LMs: the sequence layout, the model, its training and generation."""

from qspt.slm.folder import describe_model
from qspt.slm.model import Speech, SpeechLM
from qspt.slm.sampling import Sampling
from qspt.slm.streaming import SpeechStream
from qspt.slm.token_model import Transcript

__all__ = ["Sampling", "Speech", "SpeechLM", "SpeechStream", "Transcript", "describe_model"]
