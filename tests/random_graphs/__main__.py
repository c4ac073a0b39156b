"""Converts seeded random ONNX graphs, and compares the real Arm NN's results with ONNX Runtime's.

    python -m tests.random_graphs --seeds 0:500 --build 23.08-arm64 --backends CpuAcc --kind qdq

Each fault is shrunk to a small graph and printed. The exit status is 1 if there was any; a refusal is not a fault.
"""

# ruff: noqa: T201

import argparse
import sys
from pathlib import Path

from tests.random_graphs.graphs import KINDS
from tests.random_graphs.judging import Mode, Outcome
from tests.random_graphs.sweeping import sweep
from tests.support.engines import BUILDS, Engine


def seed_range(text):
    first, colon, end = text.partition(":")
    return range(int(first), int(end) if colon else int(first) + 1)


def make_parser():
    parser = argparse.ArgumentParser(
        prog="python -m tests.random_graphs", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seeds", type=seed_range, default="0:100", metavar="A[:B]", help="A alone, or A to B - 1")
    parser.add_argument(
        "--build", default="23.08", choices=BUILDS, help="which Arm NN judges; its release is the target"
    )
    parser.add_argument("--backends", default="CpuRef", help="CpuAcc or GpuAcc alone also converts for that backend")
    parser.add_argument("--load-options", default="", choices=["fast-math", "fp16", "fast-math,fp16"])
    parser.add_argument("--kind", default="float", choices=KINDS)
    precision = parser.add_mutually_exclusive_group()
    precision.add_argument("--fp16", action="store_true", help="convert to float16")
    precision.add_argument("--quantize", choices=["int8", "uint8", "int16"], help="then armconv.run is the reference")
    parser.add_argument("--show-refusals", action="store_true", help="report the refused graphs too, unshrunk")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save each reported graph as .onnx and .npz")
    return parser


def main(arguments=None):
    parser = make_parser()
    options = parser.parse_args(arguments)
    engine = Engine(options.build, options.backends, options.load_options)
    if engine.missing:
        parser.error(engine.missing)
    is_lossy = options.fp16 or options.quantize or "fp16" in options.load_options
    if is_lossy and options.kind in ("structured", "integer"):
        parser.error(f"graphs of --kind {options.kind} rely on exact results, which only float32 gives")
    mode = Mode(engine, options.kind, options.fp16, options.quantize)

    refusals = 0
    faults = 0
    for finding in sweep(mode, options.seeds):
        refused = finding.verdict.outcome == Outcome.REFUSED
        refusals += refused
        faults += finding.verdict.is_fault
        if finding.verdict.is_fault or (refused and options.show_refusals):
            print(finding, end="\n\n", flush=True)
            if options.keep:
                finding.graph.save(options.keep)
    total = len(options.seeds)
    print(f"{total} graphs: {total - refusals - faults} pass, {refusals} refused, {faults} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
