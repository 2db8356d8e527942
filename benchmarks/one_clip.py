"""Time one clip of about 3 s through the Python API, against `plain_codecs.py`, with the codec loaded.

python benchmarks/one_clip.py SOURCE
"""

import sys
import tempfile
import time

from inputs import save_random_codec
from measuring import apart

from qspt.data import open_corpus


def one_clip(name, path, plain):
    """Seconds to encode and decode it with a loaded codec: the first time, and the best of five more."""
    import plain_codecs
    import torch

    from qspt.codec import load_codec

    codec = plain_codecs.load(name) if plain else load_codec(name)
    getattr(codec, "frontend", None)  # The baseline builds it at its first use.
    wave, times = plain_codecs.read(path, codec.sample_rate), []
    for _ in range(6):
        start = time.perf_counter()
        with torch.inference_mode():
            codec.decode(codec.encode(wave) if plain else codec.encode([wave], codec.sample_rate))
        times.append(time.perf_counter() - start)
    return f"{times[0]:.2f} s at first, then {min(times[1:]):.2f} s"


def main(source):
    clip = min(open_corpus(source), key=lambda row: abs(row.seconds() - 3)).path
    with tempfile.TemporaryDirectory() as folder:
        apart(save_random_codec, folder)
        for label, name in (("Mimi", "mimi"), ("Q-SPT", folder)):
            plain, ours = (apart(one_clip, name, clip, plain) for plain in (True, False))
            print(f"{label}: plain {plain}; qspt {ours}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
