"""Non-maximum suppression of boxes that are already decoded."""

from __future__ import annotations

from armconv.base.errors import require
from armconv.ir.lowering import Tensor, suppression
from armconv.ir.lowering.padded import indexing, slicing
from armconv.parsers.tflite.op import TfliteOp, operator


@operator("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def non_max_suppression(op: TfliteOp) -> list[Tensor]:
    """The indices of the kept boxes and, in the fifth version, their scores, padded with zeros; and a count."""
    is_float = all(op.input_record(position).type == "FLOAT32" for position in (0, 1))
    require(is_float, "its boxes and scores must be float32")
    has_scores = op.type.endswith("5")
    suppression.refuse_soft(op[5] if has_scores else None)
    boxes, scores = op.stored(0), op.stored(1)
    rows = op.integer(2)
    # Unlike TensorFlow, LiteRT also suppresses an overlap that equals the threshold.
    settings = suppression.Settings(op[3].item(), inclusive=True, kept=rows)
    kept = suppression.suppress_one_class(boxes, scores, op[4], settings)
    lists = [kept, indexing.gather(scores, kept)] if has_scores else [kept]
    return [*(slicing.first_rows(each, 0, rows)[0] for each in lists), suppression.count_of(kept).reshape([])]
