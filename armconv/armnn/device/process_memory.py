"""Reads a program's peak memory from what Linux tells of its process."""

from __future__ import annotations

import re

_PEAK = re.compile(r"^VmHWM:\s*(\d+) kB", re.MULTILINE)
# A mapping's start, and how much of it is resident.
_MAPPING = re.compile(r"^([0-9a-f]+)-[0-9a-f]+ .*?^Rss:\s*(\d+) kB", re.MULTILINE | re.DOTALL)
# QEMU places the emulated program below this address, and itself lies above.
_EMULATED_LIMIT = 1 << 40


def peak_bytes_in(status: str, smaps: str) -> int | None:
    """The most that the program has held, by its /proc/PID/status and smaps. None if they do not tell.

    Under QEMU, this leaves out what QEMU itself holds: a board has no translation of the code.
    """
    peak = _PEAK.search(status)
    if not peak:
        return None
    kilobytes = int(peak[1])
    if "/qemu-aarch64" in smaps:
        mappings = _MAPPING.findall(smaps)
        kilobytes -= sum(int(resident) for start, resident in mappings if int(start, 16) >= _EMULATED_LIMIT)
    return 1024 * kilobytes
