"""Compiles and starts our programs on a machine that has Arm NN installed: this one, or a board over ssh."""

from __future__ import annotations

import hashlib
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path

from armconv.armnn.device.connection import ConnectionEndedError, Launch
from armconv.armnn.device.options import Board
from armconv.armnn.device.runner import summarize_log
from armconv.armnn.device.sources import NATIVE, RUNNER_FLAGS, RUNNER_SOURCE, with_includes
from armconv.base.errors import DeviceError

# Without these, ssh waits for many minutes on a board that is switched off.
_SSH_OPTIONS = ("-T", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=15")
_SSH_FAILED = 255
# As a shell gives it for a program whose libraries are missing.
_NOT_STARTED = 127
COMPILER_VARIABLES = ("CXX", "CXXFLAGS", "LDFLAGS")
IN_OWN_FOLDER = 'If Arm NN is in a folder of its own, set CXXFLAGS=-I... and LDFLAGS="-L... -Wl,-rpath,..." there.'
_PACKAGES = "On Debian and Ubuntu: sudo apt-get install g++ libarmnn-dev"


class _ExitStatus(IntEnum):
    """How native/compile.sh says what is missing."""

    NO_COMPILER = 70
    NO_CACHE = 71
    NO_HEADERS = 72
    NOT_COMPILED = 73
    NO_READER = 74


def board_launch(board: Board) -> Launch:
    """The command that starts a shell there. All else goes to its input, so no login shell has to parse anything."""
    if board.host is None:
        return Launch(["sh"], script=_start_script(), is_relay=True)
    if shutil.which("ssh") is None:
        raise DeviceError(
            "--on ssh:// needs the ssh command. On Debian and Ubuntu: sudo apt-get install openssh-client"
        )
    user = ["-l", board.user] if board.user else []
    port = ["-p", str(board.port)] if board.port else []
    return Launch(["ssh", *_SSH_OPTIONS, *user, *port, board.host, "sh"], script=_start_script(), is_relay=True)


def _start_script() -> bytes:
    source = with_includes(RUNNER_SOURCE)
    start = (NATIVE / "start_runner.sh").read_text(encoding="utf-8")
    digest = hashlib.sha256(source.encode()).hexdigest()[:12]
    return (_compile_function(source, RUNNER_FLAGS) + start.replace("@DIGEST@", digest)).encode()


def _compile_function(source: str, flags: Sequence[str]) -> str:
    values = {"FLAGS": " ".join(flags), **{status.name: str(status.value) for status in _ExitStatus}, "SOURCE": source}
    script = (NATIVE / "compile.sh").read_text(encoding="utf-8")
    for name, value in values.items():
        script = script.replace(f"@{name}@", value)
    return script


def compile_here(source: str, flags: Sequence[str], output: Path) -> None:
    """Compile a source against this machine's Arm NN. Raises DeviceError, with what to install, if that fails."""
    script = f"{_compile_function(source, flags)}compile {shlex.quote(str(output))}\n"
    try:
        done = subprocess.run(["sh"], input=script.encode(errors="surrogateescape"), capture_output=True)
    except OSError as error:
        raise DeviceError(f"cannot start sh: {error.strerror}") from error
    if done.returncode:
        log = done.stderr.decode(errors="replace")
        raise explain_failed_start(Board(), ConnectionEndedError(done.returncode, log, timed_out=False))


def explain_failed_start(board: Board, ended: ConnectionEndedError) -> DeviceError:
    """Say why the runner did not start, and what to install."""
    log = summarize_log(ended.log)
    if ended.timed_out:
        return DeviceError(f"{board} did not start Arm NN before --device-timeout ran out")
    match ended.status:
        case _ExitStatus.NO_COMPILER:
            return DeviceError(f"{board} has no C++ compiler. {_PACKAGES}")
        case _ExitStatus.NO_HEADERS:
            return DeviceError(
                f"{board} lacks Arm NN's headers. {_PACKAGES}\n{IN_OWN_FOLDER}\nThe compiler said: {log}"
            )
        case _ExitStatus.NOT_COMPILED:
            return DeviceError(f"the loader does not compile on {board}: {log}\n{_PACKAGES}\n{IN_OWN_FOLDER}")
        case _ExitStatus.NO_READER:
            return DeviceError(
                f"{board} has Arm NN's headers, but neither libarmnnSerializer nor libarmnnDeserializer. Arm's "
                f"build-armnn.sh needs --armnn-cmake-args=-DBUILD_ARMNN_SERIALIZER=1 for them.\n{IN_OWN_FOLDER}"
            )
        case status if status == _NOT_STARTED:
            return DeviceError(f"the runner does not find its libraries on {board}: {log}\n{IN_OWN_FOLDER}")
        case _ExitStatus.NO_CACHE:
            return DeviceError(f"the cache on {board} cannot be written: {log}\nSet ARMCONV_CACHE to a folder there.")
    if ended.status is None:
        return DeviceError(f"the connection to {board} was lost while starting{log and f': {log}'}")
    if board.host and ended.status == _SSH_FAILED:
        return DeviceError(f"ssh cannot reach {board}: {log}")
    return DeviceError(f"the runner does not start on {board}: {log or f'exit status {ended.status}'}")
