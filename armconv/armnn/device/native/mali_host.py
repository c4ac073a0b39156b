"""Starts a command that uses mali.cpp as its OpenCL, and runs its kernels on this PC's processor.

This is a program for the environment that has Intel's OpenCL runtime, and is never imported by armconv.
"""

from __future__ import annotations

import functools
import hashlib
import mmap
import os
import re
import signal
import subprocess
import sys
import warnings
from pathlib import Path
from typing import IO

import numpy as np
import pyopencl as cl

# Address space only: pages exist once they are written.
MEMORY_BYTES = 8 << 30
CACHE = Path(sys.prefix).with_name("mali-kernels")
EXTENSIONS = Path(__file__).with_name("mali_extensions.cl").read_bytes()


def for_this_pc(options: str) -> str:
    """Drop Mali's own compiler options, and relaxed math in float16, whose functions Intel's runtime lacks."""
    options = re.sub(r"-cl-arm-\S+|-fregister-allocation=\d+", "", options)
    return options.replace("-cl-fast-relaxed-math", "") if "=half" in options else options


class Device:
    """The PC's OpenCL device. Its buffers lie in the memory that the command shares."""

    def __init__(self, memory: mmap.mmap) -> None:
        self.memory = np.frombuffer(memory, np.uint8)
        self.sources: list[bytes] = []
        self.kernel = functools.cache(self._build)
        self.buffer = functools.cache(self._wrap)

    @functools.cached_property
    def context(self) -> cl.Context:
        """The OpenCL context. It is made on first use, as a dry run needs none."""
        return cl.Context(cl.get_platforms()[0].get_devices()[:1])

    @functools.cached_property
    def queue(self) -> cl.CommandQueue:
        return cl.CommandQueue(self.context)

    def _build(self, source: int, options: str, name: str) -> cl.Kernel:
        context, text, options = self.context, EXTENSIONS + self.sources[source], for_this_pc(options)
        # Named by all that the compiler gets, so that no entry can be stale.
        stored = CACHE / hashlib.sha256(text + (options + context.devices[0].driver_version).encode()).hexdigest()
        if stored.exists():
            return cl.Kernel(cl._cl._Program(context, context.devices, [stored.read_bytes()]).build(b""), name)
        program = cl._cl._Program(context, text.decode()).build(options.encode())
        CACHE.mkdir(exist_ok=True)
        partial = stored.with_suffix(f".{os.getpid()}")
        partial.write_bytes(program.get_info(cl.program_info.BINARIES)[0])
        partial.replace(stored)
        return cl.Kernel(program, name)

    def _wrap(self, span: str) -> cl.Buffer:
        offset, size = map(int, span.split("+"))
        return cl.Buffer(self.context, cl.mem_flags.USE_HOST_PTR, hostbuf=self.memory[offset : offset + size])

    def launch(self, source: str, options: str, name: str, items: str, *arguments: str) -> None:
        """Run a kernel to its end. The parameters are the fields of a request."""
        kernel = self.kernel(int(source), options, name)
        for index, text in enumerate(arguments):
            kernel.set_arg(index, self.buffer(text) if "+" in text else bytes.fromhex(text))
        cl.enqueue_nd_range_kernel(self.queue, kernel, tuple(map(int, items.split())), None).wait()


def serve(device: Device, requests: IO[bytes], replies: int) -> None:
    """Answer the command's requests until it ends."""
    for line in requests:
        verb, *fields = line.decode().rstrip("\n").split("\t")
        if verb == "source":
            device.sources.append(requests.read(int(fields[0])))
        elif verb == "finish":
            os.write(replies, b".")
        elif not os.environ.get("MALI_DRY_RUN"):
            device.launch(*fields)


def main() -> int:
    """Run the command in the arguments, and return its exit status as a shell gives it."""
    warnings.simplefilter("ignore", cl.CompilerWarning)
    os.environ |= {"CL_CONFIG_USE_VECTORIZER": "False", "DPCPP_CPU_NUM_CUS": "1"}  # compiling is most of a run
    memory_file = os.memfd_create("mali")
    os.ftruncate(memory_file, MEMORY_BYTES)
    requests, their_requests = os.pipe()
    their_replies, replies = os.pipe()
    theirs = {"MALI_MEMORY": memory_file, "MALI_REQUESTS": their_requests, "MALI_REPLIES": their_replies}
    environment = os.environ | {name: str(number) for name, number in theirs.items()}
    with subprocess.Popen(sys.argv[1:], env=environment, pass_fds=list(theirs.values())) as command:
        os.close(their_requests)
        try:
            with open(requests, "rb") as stream:
                serve(Device(mmap.mmap(memory_file, MEMORY_BYTES)), stream, replies)
        except cl.Error as error:
            # On a real driver the Compute Library throws, as for a kernel that does not compile.
            command.kill()
            sys.stderr.write(f"{error}\n")
            return 128 + signal.SIGABRT
        except BaseException:
            command.kill()
            raise
    return command.returncode if command.returncode >= 0 else 128 - command.returncode


if __name__ == "__main__":
    sys.exit(main())
