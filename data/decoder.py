"""Opening a recording and decoding part of it, with the gaps in libsndfile's checks and seeking closed."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from qspt.core.errors import InputError, first_line
from qspt.core.files import file_size
from qspt.data import mp3
from qspt.data.packed import unpack

BLOCK = 1 << 18  # frames
# An MP3 frame borrows bits from earlier ones, so decoding starts this many samples before a segment.
MP3_RUN_UP = 32 * 576
UNKNOWN_LENGTH = 1 << 62
# What programs that write to a pipe give as a WAV's size.
PLACEHOLDER_SIZES = (range(0x7FFF0000, 0x80000001), range(0xFFFF0000, 1 << 32))


class AudioError(InputError):
    """One recording can't be used. Commands over a corpus list it as a failure and go on."""


class Decoder(soundfile.SoundFile):
    """An open recording. `address` names it in messages."""

    def __init__(self, address: str, source: Path | io.BytesIO) -> None:
        self.address = address
        super().__init__(source)
        self._states_length = self.format != "MP3" or mp3.states_length(source)
        if not self._states_length and self.subtype == "MPEG_LAYER_III" and (copy := mp3.with_length(source)):
            self.close()
            super().__init__(copy)

    def seekable(self) -> bool:
        """Stops soundfile from seeking after each read, which garbles the next frames of an MP3."""
        return False

    def is_cut_short(self) -> bool:
        """Whether this is a truncated WAV, AIFF or Ogg, which libsndfile presents as a shorter file."""
        log = self.extra_info
        if sizes := re.search(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", log, re.MULTILINE):
            promised, present = map(int, sizes.groups())
            return promised > present + 1 and not any(promised in span for span in PLACEHOLDER_SIZES)
        return "lacks an end-of-stream bit" in log

    def decode(self, span: range) -> Iterator[np.ndarray]:
        """The frames in `span`, as float32 blocks of shape (frames, channels)."""
        position = max(0, span.start - MP3_RUN_UP) if self.format == "MP3" else span.start
        try:
            if position:
                self.seek(position)
            while position < span.stop:
                block = self.read(min(BLOCK, span.stop - position), dtype="float32", always_2d=True)
                if not len(block):
                    break
                if len(wanted := block[max(0, span.start - position) :]):
                    yield wanted
                position += len(block)
        except soundfile.LibsndfileError as error:
            raise AudioError(f"{self.address} is truncated or corrupt: {error.error_string}") from error
        if position < span.stop and (position <= span.start or self._states_length):
            raise AudioError(
                f"{self.address} is truncated: its header promises {self.frames / self.samplerate:.2f} s, "
                f"but it ends by {position / self.samplerate:.2f} s"
            )


@contextmanager
def opened(address: str | Path) -> Iterator[Decoder]:
    """The recording at a path or packed address. Any failure is an `AudioError`.

    Decoders are never reused. That would spare an MP3 its scan up to each segment, but a used decoder rounds
    differently, and samples must not depend on the order in which they are read.
    """
    try:
        source = unpack(str(address))
        if isinstance(source, Path) and not (size := file_size(source)):
            raise AudioError(f"{source}: no such file" if size is None else f"{address} is an empty file")
        with Decoder(str(address), source) as decoder:
            if decoder.frames > UNKNOWN_LENGTH:
                raise AudioError(f"{address} does not state its length: it is truncated or was never closed")
            yield decoder
    except soundfile.LibsndfileError as error:
        raise AudioError(f"{address} can't be decoded: {error.error_string}") from error
    except (OSError, TypeError, ValueError) as error:  # TypeError is for a headerless .raw file.
        raise AudioError(f"{address} can't be read: {first_line(error)}") from error
