"""Reads the code out of the manual's pages."""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def read_page(name):
    return (ROOT / name).read_text(encoding="utf-8")


def all_blocks(text):
    """The language and the code of each fenced block, in order."""
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def blocks(text, language):
    return [code for found, code in all_blocks(text) if found == language]
