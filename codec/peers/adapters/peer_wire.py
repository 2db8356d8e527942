"""Messages between qspt and an adapter: a line of JSON, then each array in NumPy's format, with no pickle."""

import io
import json
from typing import IO, Any

import numpy as np

Message = dict[str, Any]


def send(pipe: IO[bytes], message: Message) -> None:
    values, arrays = {}, {}
    for key, value in message.items():
        if isinstance(value, np.ndarray):
            buffer = io.BytesIO()
            np.save(buffer, value, allow_pickle=False)
            arrays[key] = buffer.getvalue()
        else:
            values[key] = value
    header = json.dumps({"values": values, "sizes": {key: len(data) for key, data in arrays.items()}})
    pipe.writelines([header.encode(), b"\n", *arrays.values()])
    pipe.flush()


def receive(pipe: IO[bytes]) -> Message:
    """Raises `EOFError` if the other side has gone."""
    line = pipe.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header = json.loads(line)
    message = header["values"]
    for key, size in header["sizes"].items():
        data = pipe.read(size)
        if len(data) < size:
            raise EOFError
        message[key] = np.load(io.BytesIO(data), allow_pickle=False)
    return message
