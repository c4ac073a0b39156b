"""Judges a range of seeds, shrinks the faults, and words the findings."""

import functools
import textwrap
from dataclasses import dataclass

from tests.random_graphs.graphs import Graph
from tests.random_graphs.judging import Mode, Verdict, judge
from tests.random_graphs.shrinking import shrink

BATCH_SIZE = 50  # seeds for each start of Arm NN


@dataclass(frozen=True)
class Finding:
    """The verdict on a seed. For a fault, the graph and the verdict are those after shrinking."""

    mode: Mode
    seed: int
    graph: Graph
    verdict: Verdict

    @property
    def command(self):
        """The command that repeats it."""
        engine = self.mode.engine
        words = [
            "python -m tests.random_graphs",
            f"--seeds {self.seed}",
            f"--build {engine.build}",
            f"--backends {engine.backends}",
            f"--kind {self.mode.kind}",
        ]
        if engine.options:
            words.append(f"--load-options {engine.options}")
        if self.mode.fp16:
            words.append("--fp16")
        if self.mode.quantize:
            words.append(f"--quantize {self.mode.quantize}")
        return " ".join(words)

    def __str__(self):
        lines = [f"seed {self.seed}: {self.verdict}"]
        if self.verdict.is_fault:
            lines.append(textwrap.indent(str(self.graph), "    "))
            lines.append(f"repeat with: {self.command}")
        return "\n".join(lines)


def sweep(mode, seeds):
    """Yield a finding for each seed."""
    for start in range(0, len(seeds), BATCH_SIZE):
        batch = seeds[start : start + BATCH_SIZE]
        graphs = [mode.graph(seed) for seed in batch]
        for seed, graph, verdict in zip(batch, graphs, judge(mode, graphs), strict=True):
            if verdict.is_fault:
                graph, verdict = shrink(graph, verdict, functools.partial(judge, mode))
            yield Finding(mode, seed, graph, verdict)
