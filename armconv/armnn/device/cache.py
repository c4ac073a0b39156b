"""The folder that holds the emulator. An entry there is whole or absent, whatever stops or races with its making."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from armconv.armnn.device.runner import summarize_log
from armconv.armnn.device.sources import with_includes
from armconv.base.errors import DeviceError

CONTAINER_RECIPE = 'docs/devices.md has a recipe for a container that runs the emulator, under "In a container".'


def cache_folder() -> Path:
    """$ARMCONV_CACHE, or else armconv in the user's cache."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("ARMCONV_CACHE") or user_cache / "armconv").absolute()


@contextlib.contextmanager
def _locked(name: str) -> Iterator[None]:
    """Keep other processes out. The system lifts the lock when this one ends, however it does."""
    # Not at the top, since Windows lacks it and can still use a board.
    import fcntl

    with (cache_folder() / f".{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def ensure_entry(name: str, fill: Callable[[Path], None]) -> Path:
    """Return a folder of the cache. If it is absent, `fill` is first called with an empty one that then becomes it."""
    entry = cache_folder() / name
    if entry.exists():
        return entry
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with _locked(name):
            if not entry.exists():
                _fill_and_rename(entry, fill)
    except OSError as error:
        raise DeviceError(f"cannot write {entry}: {error.strerror}. Set ARMCONV_CACHE to another folder") from error
    return entry


def _fill_and_rename(entry: Path, fill: Callable[[Path], None]) -> None:
    # A killed process leaves its folder, and perhaps a program that still writes there. So each has its own.
    for stale in entry.parent.glob(f".{entry.name}.partial-*"):
        shutil.rmtree(stale, ignore_errors=True)
    partial = entry.with_name(f".{entry.name}.partial-{os.getpid()}")
    partial.mkdir()
    try:
        fill(partial)
        partial.rename(entry)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def compiled(file_name: str, compiler: str, source: Path, arguments: Sequence[str]) -> Path:
    """Compile a source to a file of this name in the cache, unless that has been done."""
    digest = hashlib.sha256((with_includes(source) + repr((compiler, arguments))).encode()).hexdigest()[:12]

    def compile_into(folder: Path) -> None:
        run_tool([compiler, str(source), "-o", str(folder / file_name), *arguments], f"compiling {source.name}")

    return ensure_entry(f"{source.stem}-{digest}", compile_into) / file_name


def run_tool(command: Sequence[str], activity: str, environment: Mapping[str, str] | None = None) -> str:
    """Run a program to its end, and return its output. Raises DeviceError, with its last words, if it fails."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env={**os.environ, **(environment or {})},
        )
    except FileNotFoundError as error:
        raise DeviceError(f"{activity} needs {command[0]}. Run: armconv device install") from error
    if done.returncode:
        raise DeviceError(f"{activity} failed: {summarize_log(done.stderr or done.stdout)}\n{CONTAINER_RECIPE}")
    return done.stdout
