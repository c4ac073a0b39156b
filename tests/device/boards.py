"""A stand-in board: a home of its own, and a compiler whose programs run under QEMU."""

import shlex
import socket
import time
from dataclasses import dataclass
from pathlib import Path

from armconv.armnn.device.gpus import DEFAULT_GPU

COMPILER = """#!/bin/sh
# Compiles for the emulator. What it leaves at -o starts the real program there.
for word in "$@"; do [ "$previous" = -o ] && output=$word; previous=$word; done
{compiler} "$@" {flags} || exit
case "$*" in *.cpp*-o*) ;; *) exit 0 ;; esac
echo compiled >>{folder}/compilations
mv "$output" {folder}/program
cp {folder}/launcher "$output"
"""


@dataclass(frozen=True)
class StandInBoard:
    folder: Path

    @property
    def environment(self):
        return {"CXX": str(self.folder / "compiler"), "XDG_CACHE_HOME": str(self.folder / "home"), "ARMCONV_CACHE": ""}

    def files_left(self):
        return sorted(path.name for path in (self.folder / "home").rglob("*") if path.is_file())

    def compilations(self):
        return len((self.folder / "compilations").read_text().split())

    def processes(self):
        found = []
        for command_line in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                if str(self.folder / "program").encode() in command_line.read_bytes():
                    found.append(command_line.parent.name)
            except OSError:
                continue
        return found


def write_script(path, text):
    path.write_text(text)
    path.chmod(0o755)


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def make_board(folder, engine, gpu):
    build = engine.emulator_build
    launch = build.launch(folder / "program", gpu=DEFAULT_GPU if gpu else None)
    words = ["env", *map("=".join, launch.environment.items()), *launch.command]
    write_script(folder / "launcher", f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    flags = shlex.join(build.compiler_flags)
    write_script(folder / "compiler", COMPILER.format(compiler=build.compiler, flags=flags, folder=folder))
    return StandInBoard(folder)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
