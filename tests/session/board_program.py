"""What test_in_process.py runs as an application on a board. Usage: board_program.py FILE CASE.npz BACKEND

The file is the stream of models.py, and the case has `signal` and what ONNX Runtime gave for it as `expected`.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import armconv


def failure_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except armconv.ArmconvError as error:
        return f"{type(error).__name__}: {error}"
    return None


def stream_error():
    with armconv.Session(file, on="local", backends=backend) as own:
        return float(np.abs([own.run({"chunk": chunk})["y"] for chunk in signal] - expected).max())


def first_chunk_error(shared):
    return float(np.abs(shared.run({"chunk": signal[0], **start})["y"] - expected[0]).max())


file, case, backend = sys.argv[1:]
signal, expected = np.load(case).values()
# As an array of a camera's bytes is.
signal.flags.writeable = backend == "CpuAcc"
threads = {"threads": 2} if backend == "CpuAcc" else {}
session = armconv.Session(file, on="local", backends=backend, **threads)
start = session.get()
found = {"package": armconv.__file__, "title": session.title, "layers": list(session.layers_by_backend)}
with ThreadPoolExecutor(4) as pool:
    streams = [pool.submit(stream_error) for _ in range(2)]
    found["error"] = max(*pool.map(first_chunk_error, [session] * 200), *(stream.result() for stream in streams))
found["modules"] = list(sys.modules)
found["gpu"] = failure_of(armconv.Session, file, on="local", backends="GpuAcc")
found["other threads"] = threads and failure_of(armconv.Session, file, on="local", threads=1)
with open(file, "rb") as model:
    found["damaged"] = failure_of(armconv.Session, model.read(300), on="local")
if not threads:
    child = os.fork()
    if not child:
        os._exit("fork" in failure_of(first_chunk_error, session))
    found["refuses fork"] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
json.dump(found, sys.stdout)
