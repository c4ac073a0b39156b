"""Counts instructions and memory on the emulator: of a file on CpuAcc, and of its source on its own engine."""

import contextlib
import functools
import hashlib
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import armconv
from armconv.api.profiler.clocks import Counts, create_counts_file
from armconv.armnn.device import debian, emulator
from armconv.armnn.device.cache import ensure_entry, run_tool
from armconv.armnn.device.connecting import connect
from armconv.armnn.device.options import Device, Emulator, LoadOptions
from benchmarks.references import Tensors

PEERS = ("onnxruntime==1.32.0", "ai-edge-litert==2.4.1")
PYTHON = "3.13"
DEBIAN_SUITE = "trixie"
WHEEL_PLATFORMS = ("manylinux_2_28_aarch64", "manylinux_2_27_aarch64", "manylinux2014_aarch64")
PEER_PROGRAM = Path(__file__).with_name("peer_inference.py")
# The peers choose their kernels by /proc/cpuinfo, which under QEMU is the PC's. These are a Neoverse N1's.
CORE = {
    "Features": "fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp",
    "CPU implementer": "0x41",
    "CPU architecture": "8",
    "CPU variant": "0x3",
    "CPU part": "0xd0c",
    "CPU revision": "1",
}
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
        with connect(device, counts=counts) as session:
            session.load(file.read_bytes(), network)
            inferences = [session.runner.infer(each) for each in feeds]
            # The first inference also prepares the weights.
            later = inferences[1] if len(feeds) > 1 else session.runner.infer(feeds[0])
            peak_bytes = session.runner.peak_bytes()
        instructions = Counts(counts).between(later.interval).instructions
    return Footprint(instructions, peak_bytes), [inference.outputs for inference in inferences]


def peer_footprint(model: Path, feeds: Tensors) -> Footprint:
    """The footprint of an ONNX model on ONNX Runtime, or of a TFLite one on LiteRT. It is kept in the cache."""

    def measure(entry: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            inputs = Path(scratch, "inputs.npz")
            np.savez(inputs, **feeds)
            printed = _run_arm_python([PEER_PROGRAM, model, inputs], create_counts_file(Path(scratch, "counts")))
        (entry / "footprint").write_text(printed.splitlines()[-1])

    digest = hashlib.sha256(repr((PEERS, [(name, x.shape) for name, x in feeds.items()])).encode())
    for file in (PEER_PROGRAM, model):
        digest.update(file.read_bytes())
    entry = ensure_entry(f"peer-footprint-{digest.hexdigest()[:16]}", measure)
    return Footprint(*map(int, (entry / "footprint").read_text().split()))


def _run_arm_python(arguments: Sequence[Path], counts: Path) -> str:
    peers = installed_peers()
    root = peers / "root"
    # QEMU looks for each file under -L first.
    command = [*emulator.qemu_command(counting=True), "-L", peers / "board", *emulator.loader_command(root, "arm64")]
    environment = {
        "ARMCONV_COUNTS": str(counts),
        "PYTHONHOME": str(root / "usr"),
        "PYTHONPATH": str(peers / "packages"),
        "PYTHONPYCACHEPREFIX": str(peers / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "OPENBLAS_NUM_THREADS": "1",
        "OPENBLAS_CORETYPE": "ARMV8",
    }
    command += [root / f"usr/bin/python{PYTHON}", "-P", *arguments]
    return run_tool(list(map(str, command)), "running the model on its own engine", environment)


@functools.cache
def installed_peers() -> Path:
    """The cache's entry with an Arm Python and the peers, which is fetched on first use."""
    # This says how to install the emulator, if that is missing.
    emulator.choose_release(None, None, gpu=False)
    return ensure_entry(f"peers-{hashlib.sha256(repr((PYTHON, PEERS)).encode()).hexdigest()[:12]}", _install_peers)


def _install_peers(folder: Path) -> None:
    print(f"Fetching Debian's Python {PYTHON} for arm64, and from PyPI {' and '.join(PEERS)}.", file=sys.stderr)
    with contextlib.closing(debian.Archive()) as archive:
        archive.unpack([f"python{PYTHON}", "libstdc++6"], "arm64", DEBIAN_SUITE, folder / "root")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", str(folder / "packages")]
    pip += ["--python-version", PYTHON, "--only-binary", ":all:", *(f"--platform={name}" for name in WHEEL_PLATFORMS)]
    run_tool([*pip, *PEERS], "fetching the peers")
    fields = "".join(f"{name}\t: {value}\n" for name, value in CORE.items())
    cpuinfo = folder / "board/proc/cpuinfo"
    cpuinfo.parent.mkdir(parents=True)
    cpuinfo.write_text("".join(f"processor\t: {core}\n{fields}\n" for core in range(os.cpu_count() or 1)))
