"""Counts instructions and memory on the emulator: of a file on CpuAcc, and of its source on its own engine."""

import hashlib
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import armconv
from armconv.api.profiler.clocks import Counts, create_counts_file
from armconv.armnn.device.cache import ensure_entry, run_tool
from armconv.armnn.device.connecting import connect
from armconv.armnn.device.options import Device, Emulator, LoadOptions
from armconv.armnn.device.process_memory import peak_bytes_in
from benchmarks.interpreters import PEERS, arm_python
from benchmarks.references import Tensors

PEER_PROGRAM = Path(__file__).with_name("peer_inference.py")
TIMEOUT_SECONDS = 3600


class Footprint(NamedTuple):
    """The instructions of a second inference on one thread, and the most bytes that the process held until then."""

    instructions: int
    peak_bytes: int


def our_footprint(file: Path, samples: Sequence[Tensors]) -> tuple[Footprint, list[Tensors]]:
    """The file's footprint on CpuAcc alone, for the first sample, and its outputs for each."""
    network = armconv.load(file)
    feeds = [{x.name: sample[x.name].astype(x.bound_info.dtype.numpy) for x in network.inputs} for sample in samples]
    device = Device(Emulator(), LoadOptions(backends="CpuAcc"), timeout=TIMEOUT_SECONDS)
    with tempfile.TemporaryDirectory() as scratch:
        counts = create_counts_file(Path(scratch, "counts"))
        with connect(device, counts=counts) as connected:
            connected.load(file.read_bytes(), network)
            inferences = [connected.runner.infer(each) for each in feeds]
            # The first inference also prepares the weights.
            later = inferences[1] if len(feeds) > 1 else connected.runner.infer(feeds[0])
            peak_bytes = connected.runner.peak_bytes()
        instructions = Counts(counts).between(later.interval).instructions
    return Footprint(instructions, peak_bytes), [inference.outputs for inference in inferences]


def peer_footprint(model: Path, feeds: Tensors) -> Footprint:
    """The footprint of an ONNX model on ONNX Runtime, or of a TFLite one on LiteRT. It is kept in the cache."""

    def measure(entry: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            inputs = Path(scratch, "inputs.npz")
            np.savez(inputs, **feeds)
            printed = _run_arm_python([PEER_PROGRAM, model, inputs], create_counts_file(Path(scratch, "counts")))
        instructions, status, smaps = json.loads(printed.splitlines()[-1])
        (entry / "footprint").write_text(f"{instructions} {peak_bytes_in(status, smaps)}")

    digest = hashlib.sha256(repr((PEERS, [(name, x.shape) for name, x in feeds.items()])).encode())
    for file in (PEER_PROGRAM, model):
        digest.update(file.read_bytes())
    entry = ensure_entry(f"peer-footprint-{digest.hexdigest()[:16]}", measure)
    return Footprint(*map(int, (entry / "footprint").read_text().split()))


def _run_arm_python(arguments: Sequence[Path], counts: Path) -> str:
    command, environment = arm_python(counting=True)
    environment["ARMCONV_COUNTS"] = str(counts)
    return run_tool([*command, *map(str, arguments)], "running the model on its own engine", environment)
