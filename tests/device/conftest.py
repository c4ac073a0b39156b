"""The stand-in board as fixtures: for `--on local`, and behind an sshd on loopback."""

import getpass
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.device.boards import free_port, is_listening, make_board, wait_until, write_script
from tests.support.engines import need


@pytest.fixture(scope="session")
def board(gpuacc, tmp_path_factory):
    return make_board(tmp_path_factory.mktemp("board"), gpuacc, gpu=False)


@pytest.fixture
def local_board_with_gpu(gpuacc, tmp_path, monkeypatch):
    (tmp_path / "board").mkdir()
    for name, value in make_board(tmp_path / "board", gpuacc, gpu=True).environment.items():
        monkeypatch.setenv(name, value)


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
