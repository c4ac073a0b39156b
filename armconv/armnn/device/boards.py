"""Starts the runner on a machine that has Arm NN installed: this one, or a board over ssh."""

from __future__ import annotations

import hashlib
import shutil
from enum import IntEnum

from armconv.armnn.device.connection import ConnectionEndedError, Launch
from armconv.armnn.device.options import Board
from armconv.armnn.device.runner import summarize_log
from armconv.armnn.device.sources import NATIVE, RUNNER_FLAGS, RUNNER_LIBRARIES, RUNNER_SOURCE
from armconv.base.errors import DeviceError

# Without these, ssh waits for many minutes on a board that is switched off.
_SSH_OPTIONS = ("-T", "-o", "ConnectTimeout=30", "-o", "ServerAliveInterval=15")
_SSH_FAILED = 255
_PACKAGES = "On Debian and Ubuntu: sudo apt-get install g++ libarmnn-dev"


class _ExitStatus(IntEnum):
    """How native/start_runner.sh says what is missing."""

    NO_COMPILER = 70
    NO_CACHE = 71
    NO_HEADERS = 72
    NOT_COMPILED = 73


def board_launch(board: Board) -> Launch:
    """The command that starts a shell there. All else goes to its input, so no login shell has to parse anything."""
    if board.host is None:
        return Launch(["sh"], script=_script(), is_relay=True)
    if shutil.which("ssh") is None:
        raise DeviceError(
            "--on ssh:// needs the ssh command. On Debian and Ubuntu: sudo apt-get install openssh-client"
        )
    user = ["-l", board.user] if board.user else []
    port = ["-p", str(board.port)] if board.port else []
    return Launch(["ssh", *_SSH_OPTIONS, *user, *port, board.host, "sh"], script=_script(), is_relay=True)


def _script() -> bytes:
    source = RUNNER_SOURCE.read_text(encoding="utf-8")
    values = {
        "DIGEST": hashlib.sha256(source.encode()).hexdigest()[:12],
        "FLAGS": " ".join(RUNNER_FLAGS),
        "LIBRARIES": " ".join(RUNNER_LIBRARIES),
        **{status.name: str(status.value) for status in _ExitStatus},
        "SOURCE": source,
    }
    script = (NATIVE / "start_runner.sh").read_text(encoding="utf-8")
    for name, value in values.items():
        script = script.replace(f"@{name}@", value)
    return script.encode()


def explain_failed_start(board: Board, ended: ConnectionEndedError) -> DeviceError:
    """Say why the runner did not start, and what to install."""
    log = summarize_log(ended.log)
    elsewhere = "If Arm NN is in a folder of its own, set CXXFLAGS=-I... and LDFLAGS=-L... there."
    if ended.timed_out:
        return DeviceError(f"{board} did not start Arm NN before --device-timeout ran out")
    match ended.status:
        case _ExitStatus.NO_COMPILER:
            return DeviceError(f"{board} has no C++ compiler. {_PACKAGES}")
        case _ExitStatus.NO_HEADERS:
            return DeviceError(f"{board} lacks Arm NN's headers. {_PACKAGES}\n{elsewhere}\nThe compiler said: {log}")
        case _ExitStatus.NOT_COMPILED:
            return DeviceError(f"the runner does not compile on {board}: {log}\n{_PACKAGES}\n{elsewhere}")
        case _ExitStatus.NO_CACHE:
            return DeviceError(f"the cache on {board} cannot be written: {log}\nSet ARMCONV_CACHE to a folder there.")
    if ended.status is None:
        return DeviceError(f"the connection to {board} was lost while starting{log and f': {log}'}")
    if board.host and ended.status == _SSH_FAILED:
        return DeviceError(f"ssh cannot reach {board}: {log}")
    return DeviceError(f"the runner does not start on {board}: {log or f'exit status {ended.status}'}")
