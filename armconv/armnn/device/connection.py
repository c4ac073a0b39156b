"""The process that leads to a runner, and the messages that pass through it. native/runner.cpp has their layout."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from armconv.base.errors import DeviceError

Field = bytes | memoryview
_GREETING = b"armconv runner\n"
_LOG_TAIL_BYTES = 2000
_EXIT_SECONDS = 5
# A shell reports a process that a signal ended with this much added to the signal's number.
SIGNAL_BASE = 128


@dataclass(frozen=True)
class Launch:
    """A command that starts a runner, once it has been given `script` on its standard input."""

    command: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    script: bytes = b""
    # What it means if a signal ends the command itself, given that the runner is its child.
    own_crash: str = ""
    # Whether the command only leads to the runner, as ssh does. A signal that ends it then says nothing of Arm NN.
    is_relay: bool = False


class ConnectionEndedError(Exception):
    """The process ended, or was stopped as it did not answer.

    `status` is the runner's exit status as a shell gives it, or None if the connection ended without one.
    """

    def __init__(self, status: int | None, log: str, timed_out: bool) -> None:
        super().__init__(log)
        self.status = status
        self.log = log
        self.timed_out = timed_out


class Connection:
    """A running process. Each method that waits for it raises ConnectionEndedError rather than wait too long."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._timed_out = False
        try:
            self._process = subprocess.Popen(
                launch.command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env={**os.environ, **launch.environment},
            )
        except OSError as error:
            self._log.close()
            raise DeviceError(f"cannot start {launch.command[0]}: {error.strerror}") from error
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin
        self._replies = self._process.stdout

    @property
    def is_open(self) -> bool:
        """Whether nothing has ended it from this side, as a crash, a hang or an interrupt does."""
        return not self._requests.closed

    def wait_for_runner(self, seconds: float) -> None:
        """Send the script, and skip whatever a login prints before the runner starts."""
        with self._within(seconds):
            self._requests.write(self._launch.script)
            self._requests.flush()
            if _GREETING not in iter(self._replies.readline, b""):
                raise EOFError

    def exchange(self, request: Sequence[Field], seconds: float) -> list[bytes]:
        """Send a message, and return the reply."""
        self._log.truncate(0)
        with self._within(seconds):
            self._requests.write(" ".join(str(len(part)) for part in request).encode() + b"\n")
            self._requests.writelines(request)
            self._requests.flush()
            sizes = list(map(int, self._replies.readline().split()))
            reply = list(map(self._replies.read, sizes))
            if not sizes or list(map(len, reply)) != sizes:
                raise EOFError
        return reply

    @contextlib.contextmanager
    def _within(self, seconds: float) -> Iterator[None]:
        timer = threading.Timer(seconds, self._give_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        except (EOFError, OSError, ValueError):
            raise self._explain_end() from None
        except BaseException:
            # After Ctrl-C, the next request would get this one's reply.
            self._end_at_once()
            raise
        finally:
            timer.cancel()

    def _explain_end(self) -> ConnectionEndedError:
        status = self._end()
        log = self._log_tail()
        if status is None or status >= 0:
            return ConnectionEndedError(status, log, self._timed_out)
        if self._timed_out:
            return ConnectionEndedError(None, log, timed_out=True)
        if self._launch.is_relay:
            cause = (
                f"{self._launch.command[0]} on this machine died from signal {-status} ({signal.strsignal(-status)})"
            )
            return ConnectionEndedError(None, cause, timed_out=False)
        return ConnectionEndedError(SIGNAL_BASE - status, self._launch.own_crash or log, timed_out=False)

    def _end_at_once(self) -> None:
        self._process.kill()
        self._end()

    def _give_up(self) -> None:
        self._timed_out = True
        self._process.kill()

    def _log_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._log.read().decode(errors="replace")

    def _end(self) -> int | None:
        """Close the runner's input, which ends it wherever it is. Returns its status, or None if it was killed here."""
        with contextlib.suppress(OSError):
            self._requests.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        self._process.wait()
        return None

    def close(self) -> None:
        """End the process, and free all that it held."""
        # Without a reader, a runner that is in the middle of a reply ends too.
        self._replies.close()
        self._end()
        self._log.close()
