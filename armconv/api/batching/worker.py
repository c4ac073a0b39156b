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

from armconv.api.batching.jobs import Job
from armconv.base.files import remove_temporaries

_STDIN, _STDOUT, _STDERR = 0, 1, 2


def kill_worker(pid: int) -> None:
    """Kill a worker, together with any process that it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def _receive(requests: BinaryIO, jobs: queue.SimpleQueue[Job]) -> None:
    """Queue the jobs as they arrive, and end the worker when the pipe closes, even if the batch was killed."""
    job = None
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            job = pickle.load(requests)
            jobs.put(job)
    if job is not None:
        remove_temporaries(job.destination.parent, os.getpid())
    kill_worker(os.getpid())


def _serve() -> None:
    requests = os.fdopen(os.dup(_STDIN), "rb")
    replies = os.fdopen(os.dup(_STDOUT), "wb")
    # What a library reads or prints must not mix with the jobs and their answers.
    os.dup2(os.open(os.devnull, os.O_RDONLY), _STDIN)
    os.dup2(_STDERR, _STDOUT)
    jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(requests, jobs), daemon=True).start()
    # Imported only now, so that a worker whose batch dies during this slow import still ends.
    from armconv.api.batching.converting import run_job

    while True:
        pickle.dump(run_job(jobs.get()), replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
