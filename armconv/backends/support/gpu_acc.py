"""What GpuAcc asks of a layer, besides the rules that it shares with CpuAcc. Read from source, and never run."""

from __future__ import annotations

from armconv.backends.support.rule import Rules

RULES: Rules = {}
