"""Unpacks Debian's packages into a folder. apt checks their signatures, and leaves the system's own alone."""

from __future__ import annotations

import functools
import getpass
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from armconv.armnn.device.cache import run_tool

KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
_DEFAULT_MIRROR = "http://deb.debian.org/debian"
_DEBIAN_SUITE = re.compile(r"(old)*stable|testing|unstable|sid|bullseye|bookworm|trixie|forky")
# The system's hooks tidy and index its own folders.
_WITHOUT_HOOKS = (
    "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
)


@functools.cache
def mirror() -> str:
    """$ARMCONV_DEBIAN_MIRROR, or the mirror that this machine's apt uses, or else Debian's own."""
    if stated := os.environ.get("ARMCONV_DEBIAN_MIRROR"):
        return stated
    command = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    for line in run_tool(command, "reading apt's sources").splitlines():
        suite, _, address = line.partition(" ")
        if _DEBIAN_SUITE.fullmatch(suite) and address.rstrip("/").endswith("/debian"):
            return address
    return _DEFAULT_MIRROR


class Archive:
    """Debian's archive, with lists of its own that last until `close`."""

    def __init__(self) -> None:
        self._state = tempfile.TemporaryDirectory(prefix="armconv-apt-")
        self._updated: set[tuple[str, str]] = set()

    def close(self) -> None:
        """Remove the lists and the downloads."""
        self._state.cleanup()

    def unpack(self, packages: Sequence[str], architecture: str, suite: str, root: Path) -> None:
        """Unpack the packages, and all that they depend on, under `root`."""
        state = Path(self._state.name)
        downloads = Path(tempfile.mkdtemp(dir=state))
        for folder in (state / "lists", downloads):
            (folder / "partial").mkdir(parents=True, exist_ok=True)
        (state / "sources.list").write_text(f"deb [signed-by={KEYRING}] {mirror()} {suite} main\n", encoding="utf-8")
        (state / "apt.conf").write_text(_WITHOUT_HOOKS, encoding="utf-8")
        (state / "status").touch()
        apt = _apt_command(state, downloads, architecture)
        if (suite, architecture) not in self._updated:
            run_tool([*apt, "update"], f"fetching the list of packages from {mirror()}")
            self._updated.add((suite, architecture))
        run_tool([*apt, "install", "--download-only", *packages], f"fetching packages from {mirror()}")
        for package in sorted(downloads.glob("*.deb")):
            run_tool(["dpkg-deb", "--extract", str(package), str(root)], f"unpacking {package.name}")


def _apt_command(state: Path, downloads: Path, architecture: str) -> list[str]:
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Default-Release": "",
        "APT::Get::List-Cleanup": "false",
        "APT::Sandbox::User": getpass.getuser(),
        "APT::Update::Error-Mode": "any",
        "Acquire::GzipIndexes": "false",
        "Acquire::Languages": "none",
        "Debug::NoLocking": "true",
        "Dir::Cache": downloads,
        "Dir::Cache::archives": downloads,
        "Dir::Etc::preferences": os.devnull,
        "Dir::Etc::preferencesparts": os.devnull,
        "Dir::Etc::sourcelist": state / "sources.list",
        "Dir::Etc::sourceparts": os.devnull,
        "Dir::State": state,
        "Dir::State::lists": state / "lists",
        "Dir::State::status": state / "status",
    }
    options = [word for name, value in settings.items() for word in ("-o", f"{name}={value}")]
    return ["apt-get", "-qq", "--no-install-recommends", "-c", str(state / "apt.conf"), *options]
