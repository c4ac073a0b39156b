"""What CpuAcc asks of a layer, besides the rules that it shares with GpuAcc."""

from __future__ import annotations

from armconv import layers as kinds
from armconv.backends.support.rule import Rule, Rules, rank_up_to

RULES: Rules = {
    kinds.BatchMatMul: [
        Rule(
            "broadcast", "Its operands have the same batch axes.", lambda it: it.x.shape[:-2] == it.inputs[1].shape[:-2]
        ),
    ],
    kinds.Pad: [rank_up_to(4)],
}
