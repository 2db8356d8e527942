"""A recipe that shows a speech LM learning ASR and TTS from real speech, on a CPU."""
