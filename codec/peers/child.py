"""The process that runs an adapter under a peer's interpreter."""

import os
import signal
import subprocess
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO

from qspt.codec.peers.adapters.peer_wire import Message, receive, send

ADAPTERS = Path(__file__).with_name("adapters")
EXIT_SECONDS = 5  # For a child that has closed its pipe to give its exit status.
TAIL_BYTES = 2000


class PeerError(Exception):
    """The peer raised an error, or its process ended."""


class Child:
    """Messages have pipes of their own, and what the peer prints is kept only to explain a crash."""

    def __init__(self, python: Path, adapter: str) -> None:
        self._output = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        (their_input, requests), (replies, their_output) = os.pipe(), os.pipe()
        self._requests, self._replies = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")
        files: list[IO[bytes]] = [self._requests, self._replies, self._output]
        try:
            self._process = subprocess.Popen(
                [python, ADAPTERS / adapter, str(their_input), str(their_output)],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=(their_input, their_output),
                # An adapter imports the files beside it, which a safe path would hide.
                env={**os.environ, "PYTHONSAFEPATH": "", "PYTHONUNBUFFERED": "1"},
                start_new_session=True,  # Ctrl-C is for the parent, which may have work to finish first.
            )
        except OSError as error:
            _close(files)
            raise PeerError(error.strerror) from error
        finally:
            os.close(their_input)
            os.close(their_output)
        self.stop = weakref.finalize(self, _stop, self._process, files, os.getpid())

    @property
    def running(self) -> bool:
        return self.stop.alive and self._process.poll() is None

    def ask(self, request: Message) -> Message:
        try:
            send(self._requests, request)
            reply = receive(self._replies)
        except (EOFError, BrokenPipeError):
            cause = self._cause_of_exit()
            self.stop()
            raise PeerError(cause) from None
        except BaseException:
            self.stop()  # Or the next request would get this one's reply.
            raise
        self._output.truncate(0)
        if "error" in reply:
            raise PeerError(reply["error"])
        return reply

    def _cause_of_exit(self) -> str:
        try:
            status = self._process.wait(EXIT_SECONDS)
        except subprocess.TimeoutExpired:
            return "its process stopped answering"
        ending = f"exited with status {status}"
        if status < 0:
            ending = f"was ended by signal {-status} ({signal.strsignal(-status)})"
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - TAIL_BYTES))
        lines = self._output.read().decode(errors="replace").strip().splitlines()
        return f"its process {ending}" + (f" after printing: {lines[-1].strip()}" if lines else "")


def _stop(process: subprocess.Popen, files: list[IO[bytes]], owner: int) -> None:
    if os.getpid() == owner:  # A forked worker inherits this finalizer, but not the child.
        process.kill()
        process.wait()
        _close(files)


def _close(files: list[IO[bytes]]) -> None:
    for file in files:
        with suppress(BrokenPipeError):
            file.close()
