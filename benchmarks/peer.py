"""Compares our files with those of Arm NN's own TFLite converter, on the real CpuRef: python -m benchmarks.peer

It takes the shared TFLite models for which both files run and agree.
"""

import tempfile
from pathlib import Path

import numpy as np

import armconv
from armconv.samples import SampleOptions, load_samples
from benchmarks.speed import SHARED
from tests.oracle import armnn_oracle


def compare(source: Path, scratch: Path) -> list[float] | None:
    """Our layer count and theirs, then our seconds and theirs. None if either file fails, or they disagree."""
    ours, theirs = scratch / "ours.armnn", scratch / "theirs.armnn"
    try:
        armnn_oracle.convert(source, theirs)
        armconv.convert(source, ours, check=False)
        feeds = load_samples(armconv.load(ours), SampleOptions())[0]
        their_run = armnn_oracle.run(theirs, feeds, repeats=2)
        our_run = armnn_oracle.run(ours, feeds, repeats=2)
    except armnn_oracle.ArmnnError:
        return None
    for name, value in our_run.outputs.items():
        if value.dtype.kind == "f" and not np.allclose(their_run.outputs[name], value, 0, 1e-3 * np.abs(value).max()):
            return None
    layer_counts = [len(armnn_oracle.layer_tags(file)) for file in (ours, theirs)]
    return [*layer_counts, our_run.infer_seconds, their_run.infer_seconds]


def main() -> None:
    rows = {}
    print(f"{'model':28}{'layers':>10}{'theirs':>10}{'seconds':>10}{'theirs':>10}")
    with tempfile.TemporaryDirectory() as scratch:
        for source in sorted((SHARED / "tflite").glob("*.tflite")):
            if row := compare(source, Path(scratch)):
                rows[source.stem] = row
                print(f"{source.stem:28}" + "".join(f"{figure:10.4g}" for figure in row), flush=True)
    print(f"{f'all {len(rows)}':28}" + "".join(f"{figure:10.4g}" for figure in np.sum(list(rows.values()), 0)))


if __name__ == "__main__":
    main()
