"""A stand-in board: a home of its own and a compiler whose programs run under QEMU, behind an sshd on loopback."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pytest

from armconv.armnn.device.gpus import DEFAULT_GPU
from tests.support.engines import GPUACC, need

COMPILER = """#!/bin/sh
# Compiles for the emulator. What it leaves at -o starts the real program there.
for word in "$@"; do [ "$previous" = -o ] && output=$word; previous=$word; done
{compiler} "$@" {flags} || exit
[ -n "$output" ] || exit 0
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


def make_board(folder, gpu):
    build = GPUACC.installed().emulator_build
    launch = build.launch(folder / "program", gpu=DEFAULT_GPU if gpu else None)
    words = ["env", *map("=".join, launch.environment.items()), *launch.command]
    write_script(folder / "launcher", f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    flags = shlex.join(build.compiler_flags)
    write_script(folder / "compiler", COMPILER.format(compiler=build.compiler, flags=flags, folder=folder))
    return StandInBoard(folder)


@pytest.fixture(scope="session")
def board(tmp_path_factory):
    return make_board(tmp_path_factory.mktemp("board"), gpu=False)


@pytest.fixture
def local_board_with_gpu(tmp_path, monkeypatch):
    (tmp_path / "board").mkdir()
    for name, value in make_board(tmp_path / "board", gpu=True).environment.items():
        monkeypatch.setenv(name, value)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def sshd(board, tmp_path_factory):
    """Gives the port, and a folder with an `ssh` that has the test's own configuration in place of the user's."""
    server = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
    need(server and shutil.which("ssh"), "needs openssh-server and openssh-client")
    need(os.geteuid() != 0 or Path("/run/sshd").exists(), "run by root, sshd needs the folder /run/sshd")
    folder = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    port = free_port()
    settings = [
        f"ListenAddress 127.0.0.1:{port}",
        f"HostKey {folder}/host",
        f"AuthorizedKeysFile {folder}/user.pub",
        "PidFile none",
        "StrictModes no",
        "PasswordAuthentication no",
        "KbdInteractiveAuthentication no",
        "UsePAM no",
        f"SetEnv {' '.join(map('='.join, board.environment.items()))}",
        # As a talkative login script does.
        'ForceCommand printf "Welcome to the board"; exec $SSH_ORIGINAL_COMMAND',
    ]
    (folder / "sshd_config").write_text("\n".join(settings))
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        f"Host board\nHostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\n"
        f"Host *\nIdentityFile {folder}/user\nIdentitiesOnly yes\n"
        f"UserKnownHostsFile {folder}/known_hosts\nBatchMode yes\n"
    )
    write_script(
        folder / "ssh", f'#!/bin/sh\necho $$ >{folder}/pid\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n'
    )
    with subprocess.Popen([server, "-D", "-f", folder / "sshd_config", "-E", folder / "log"]) as process:
        try:
            assert wait_until(lambda: is_listening(port)), (folder / "log").read_text()
            yield port, folder
        finally:
            process.terminate()


@pytest.fixture
def over_ssh(sshd, monkeypatch):
    monkeypatch.setenv("PATH", f"{sshd[1]}:{os.environ['PATH']}")
    return "ssh://board"
