"""The options that run a file on the real Arm NN."""

from __future__ import annotations

import click

from armconv.armnn.device.options import DEFAULT_BACKENDS, DEFAULT_TIMEOUT_SECONDS
from armconv.cli.options import F, together

WHERE = "emulator[:GPU], local or ssh://[user@]host[:port]"

timeout_option = click.option(
    "--device-timeout",
    type=float,
    metavar="SECONDS",
    help=f"For one load or one inference.  [default: {DEFAULT_TIMEOUT_SECONDS}]",
)


def load_options(command: F) -> F:
    """Add the options that an application loads a file with."""
    default = ",".join(DEFAULT_BACKENDS)
    return together(
        click.option(
            "--backends", metavar="A[,B]", help=f"The application's list. By default --backend, or {default}."
        ),
        click.option("--fast-math", is_flag=True, help="Load with FastMathEnabled."),
        click.option("--fp16-turbo", is_flag=True, help="Load with ReduceFp32ToFp16."),
        click.option("--threads", type=int, metavar="N", help="CpuAcc's threads."),
    )(command)


def device_options(command: F) -> F:
    """Add --on and what goes with it. They reach the command as those of `DeviceOptions`."""
    on = click.option("--on", metavar="WHERE", help=f"Run on the real Arm NN: {WHERE}.")
    return together(on, load_options, timeout_option)(command)
