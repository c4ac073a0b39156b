"""Worker processes that are reused from job to job, and replaced when one hangs or dies.

Unlike in the standard library's pools, a worker that dies loses only its current job, and a single job can be stopped.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from armconv.api.batching import worker
from armconv.api.batching.jobs import Job, Outcome, Status
from armconv.base.errors import ArmconvError
from armconv.base.files import remove_temporaries

# The workers fill the cores, so threads inside them would only get in each other's way.
_ONE_THREAD = dict.fromkeys(
    ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"
)
_POLL_SECONDS = 0.1
_LOG_TAIL_BYTES = 2000
# What the kernel kills a process with when memory runs out. Windows has no signal.SIGKILL.
_SIGKILL = 9


class _Worker:
    """One worker process. It puts each of its outcomes in `replies`, and None when the process has ended."""

    def __init__(self, replies: queue.SimpleQueue[tuple[_Worker, Outcome | None]]) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", worker.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **_ONE_THREAD, "PYTHONPATH": os.pathsep.join(sys.path)},
            # Ctrl-C then reaches the batch alone, which stops its workers and tidies up after them.
            start_new_session=True,
        )
        threading.Thread(target=self._listen, args=(replies,), daemon=True).start()

    def _listen(self, replies: queue.SimpleQueue[tuple[_Worker, Outcome | None]]) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                replies.put((self, pickle.load(pipe)))
        replies.put((self, None))

    def send(self, job: Job) -> None:
        assert self._process.stdin
        self._log.truncate(0)
        # If it is dead, the listener says so.
        with contextlib.suppress(OSError):
            self._process.stdin.write(pickle.dumps(job))
            self._process.stdin.flush()

    def describe_exit(self) -> str:
        # Python closes the pipe a moment before it exits.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        code = self._process.returncode or 0
        ending = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
        hint = "; if memory ran out, try fewer --jobs" if code == -_SIGKILL else ""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        last_line = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
        return "\n".join([f"the process that was converting it {ending}{hint}", *last_line])

    def stop(self, unfinished: Job | None) -> None:
        assert self._process.stdin
        worker.kill_worker(self._process.pid)
        self._process.wait()
        if unfinished:
            remove_temporaries(unfinished.destination.parent, self._process.pid)
        self._log.close()
        with contextlib.suppress(OSError):
            self._process.stdin.close()


class Pool:
    """Runs jobs in at most `size` workers, each job for at most `timeout` seconds.

    `started` and `finished` are called in the thread that calls `run`. `finished` is also told the job's seconds.
    """

    def __init__(
        self,
        size: int,
        timeout: float | None,
        started: Callable[[Job], None],
        finished: Callable[[Job, Outcome, float], None],
    ) -> None:
        self._size = size
        self._timeout = timeout
        self._started = started
        self._finished = finished
        self._replies: queue.SimpleQueue[tuple[_Worker, Outcome | None]] = queue.SimpleQueue()
        self._idle: list[_Worker] = []
        # Each with its job, and the time at which that started.
        self._busy: dict[_Worker, tuple[Job, float]] = {}

    def run(self, jobs: Sequence[Job]) -> None:
        """Start the jobs in this order. However it ends, no worker is left."""
        pending = deque(jobs)
        try:
            while pending or self._busy:
                while pending and len(self._busy) < self._size:
                    self._start(pending.popleft())
                with contextlib.suppress(queue.Empty):
                    self._take(*self._replies.get(timeout=_POLL_SECONDS))
                self._stop_overdue()
        finally:
            for member in self._idle:
                member.stop(None)
            for member, (job, _) in self._busy.items():
                member.stop(job)

    def _start(self, job: Job) -> None:
        try:
            member = self._idle.pop() if self._idle else _Worker(self._replies)
        except OSError as error:
            raise ArmconvError(f"cannot start a worker process: {error.strerror}; try fewer --jobs") from error
        self._busy[member] = job, time.monotonic()
        member.send(job)
        self._started(job)

    def _take(self, member: _Worker, outcome: Outcome | None) -> None:
        if member not in self._busy:
            return
        if outcome is None:
            self._give_up(member, Status.CRASHED, member.describe_exit())
        else:
            self._idle.append(member)
            self._finish(member, outcome)

    def _stop_overdue(self) -> None:
        for member, (_, since) in list(self._busy.items()):
            if self._timeout and time.monotonic() - since > self._timeout and self._replies.empty():
                self._give_up(member, Status.TIMED_OUT, f"it was stopped after --timeout {self._timeout:g} seconds")

    def _give_up(self, member: _Worker, status: Status, reason: str) -> None:
        member.stop(self._busy[member][0])
        self._finish(member, Outcome.of_error(ArmconvError(reason), status))

    def _finish(self, member: _Worker, outcome: Outcome) -> None:
        job, since = self._busy.pop(member)
        self._finished(job, outcome, time.monotonic() - since)
