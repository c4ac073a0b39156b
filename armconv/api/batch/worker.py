"""A worker process: reads pickled jobs from standard input, and answers each on standard output."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import sys
import threading
from typing import BinaryIO

from armconv.api.batch.jobs import Job
from armconv.files import remove_temporaries


def kill_worker(pid: int) -> None:
    """Together with any process that it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def _receive(requests: BinaryIO, jobs: queue.SimpleQueue[Job]) -> None:
    """The pipe closes however the batch ends, so even a killed batch takes its workers with it."""
    job = None
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            job = pickle.load(requests)
            jobs.put(job)
    if job is not None:
        remove_temporaries(job.destination.parent, os.getpid())
    kill_worker(os.getpid())


def _serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What a library reads or prints must not mix with the jobs and their answers.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(requests, jobs), daemon=True).start()
    from armconv.api.batch.converting import attempt

    while True:
        pickle.dump(attempt(jobs.get()), replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
