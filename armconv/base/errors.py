"""The package's exceptions. Each carries the exit status that the command line gives it."""

from __future__ import annotations

import struct
from collections.abc import Iterable

from armconv.base.frozen import frozen

# What reading a damaged or self-contradictory model raises from NumPy, struct and plain indexing.
MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError, struct.error)
# The exit status where the inputs cannot show whether a file is right. It is no error, as the file is written.
INCONCLUSIVE_STATUS = 4


@frozen
class Blocker:
    """One reason why a model cannot be converted."""

    operator: str
    node: str
    reason: str

    def __str__(self) -> str:
        return f"{self.operator} {self.node!r}: {self.reason}"


class ArmconvError(Exception):
    """The base of every error that armconv raises on purpose."""

    exit_status = 3


class UsageError(ArmconvError):
    """The arguments are wrong, whatever the model."""

    exit_status = 2


class OutputError(ArmconvError):
    """A result cannot be written: the disk is full, or the folder read-only."""


class ConversionError(ArmconvError):
    """The model cannot be read or converted.

    `blockers` lists the operators that stand in the way, and `way_out` says what the user can do about it.
    """

    def __init__(self, message: str, blockers: Iterable[Blocker] = (), way_out: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.blockers = tuple(blockers)
        self.way_out = way_out

    def __str__(self) -> str:
        lines = [self.message, *(f"  - {blocker}" for blocker in self.blockers), self.way_out]
        return "\n".join(filter(None, lines))


class ValidationError(ConversionError):
    """A network breaks a rule of the layer graph."""


class MismatchError(ConversionError):
    """The converted network does not compute what its source does, or the real Arm NN fails on it."""

    exit_status = 1


class DeviceError(ArmconvError):
    """The real Arm NN cannot be reached: it is not installed, it lacks a backend, or the connection was lost."""


@frozen
class ErrorDescription:
    """An error as plain data, for a report. `type` is the name of its class."""

    type: str
    message: str
    blockers: tuple[Blocker, ...] = ()
    way_out: str = ""

    @staticmethod
    def of(error: ArmconvError) -> ErrorDescription:
        """Describe any of the package's errors."""
        if isinstance(error, ConversionError):
            return ErrorDescription(type(error).__name__, error.message, error.blockers, error.way_out)
        return ErrorDescription(type(error).__name__, str(error))


def require(condition: object, reason: str) -> None:
    """Raise ConversionError with this reason unless the condition holds."""
    if not condition:
        raise ConversionError(reason)
