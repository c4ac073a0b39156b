"""Runs on the emulated Arm Python: peer_inference.py MODEL INPUTS.npz

Prints a line of JSON: the instructions of a second inference on one thread, and the process's status and smaps.
"""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

Inference = Callable[[], object]


def on_onnx_runtime(model: str, feeds: dict[str, np.ndarray]) -> Inference:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, feeds)


def on_litert(model: str, feeds: dict[str, np.ndarray]) -> Inference:
    """With its default delegate, XNNPACK."""
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model, num_threads=1)
    tensors = [(x["index"], feeds[x["name"]]) for x in interpreter.get_input_details()]
    for index, values in tensors:
        interpreter.resize_tensor_input(index, values.shape)
    interpreter.allocate_tensors()

    def infer() -> None:
        for index, values in tensors:
            interpreter.set_tensor(index, values)
        interpreter.invoke()

    return infer


def instructions_of(work: Inference) -> int:
    """By the counter that QEMU's plugin keeps at the start of a file."""
    with open(os.environ["ARMCONV_COUNTS"], "rb") as file:
        before = os.pread(file.fileno(), 8, 0)
        work()
        after = os.pread(file.fileno(), 8, 0)
    return int.from_bytes(after, "little") - int.from_bytes(before, "little")


def main(model: str, inputs: str) -> None:
    load = on_litert if model.endswith(".tflite") else on_onnx_runtime
    infer = load(model, dict(np.load(inputs)))
    # The first inference also prepares the weights.
    infer()
    instructions = instructions_of(infer) - instructions_of(lambda: None)
    status, smaps = (Path("/proc/self", name).read_text() for name in ("status", "smaps"))
    print(json.dumps([instructions, status, smaps]))


if __name__ == "__main__":
    main(*sys.argv[1:])
