"""Random graphs give ONNX Runtime's results on the real Arm NN."""

import math
from dataclasses import dataclass, replace

import pytest

from tests.random_graphs.judging import Mode, Outcome
from tests.random_graphs.sweeping import sweep
from tests.support.engines import CPUACC, CPUREF, GPUACC, OLD_CPUREF

CPU = CPUACC.with_fallback
GPU = GPUACC.with_fallback
CHUNKS_PER_LONG_TEST = 5


@dataclass(frozen=True)
class Plan:
    """How many seeds a mode gets, in CI and with --long, and the share of them that may be refused.

    A `chunk` of seeds is one test, of some 5 to 10 seconds. On GpuAcc most of that is compiling kernels.
    """

    mode: Mode
    count: int
    chunk: int
    long_count: int = 0
    refused_share: float = 0.03

    def chunks(self, long):
        seeds = range(self.count)
        size = self.chunk
        if long and self.long_count:
            seeds = range(self.long_count)
            size *= CHUNKS_PER_LONG_TEST
        return [seeds[start : start + size] for start in range(0, len(seeds), size)]


PLANS = [
    Plan(Mode(CPUREF), count=80, chunk=80),
    Plan(Mode(CPUREF, "qdq"), count=40, chunk=40),
    Plan(Mode(CPUREF, "structured"), count=80, chunk=80, long_count=1000),
    Plan(Mode(CPUREF, "integer"), count=50, chunk=50, long_count=1000, refused_share=0.1),
    # 20.08 has no layer for several of the operators, such as Log and Sin, so about one graph in seven is refused.
    Plan(Mode(OLD_CPUREF), count=60, chunk=60, long_count=600, refused_share=0.25),
    Plan(Mode(OLD_CPUREF, "qdq"), count=30, chunk=30, refused_share=0.25),
    Plan(Mode(CPU), count=80, chunk=80, long_count=3000),
    Plan(Mode(CPU, "qdq"), count=60, chunk=30, long_count=1000),
    Plan(Mode(CPU, "structured"), count=100, chunk=100, long_count=3000),
    Plan(Mode(CPU, "integer"), count=50, chunk=50, long_count=1000, refused_share=0.1),
    Plan(Mode(CPU, fp16=True), count=25, chunk=25),
    Plan(Mode(replace(CPU, options="fast-math,fp16")), count=25, chunk=25),
    Plan(Mode(CPUACC), count=30, chunk=30),
    Plan(Mode(GPU), count=6, chunk=3, long_count=600),
    Plan(Mode(GPU, "qdq"), count=6, chunk=3, long_count=300),
    Plan(Mode(GPU, "structured"), count=5, chunk=5, long_count=600),
    Plan(Mode(GPU, "integer"), count=3, chunk=3, long_count=200, refused_share=0.1),
    Plan(Mode(GPU, fp16=True), count=3, chunk=3, long_count=200),
    Plan(Mode(replace(GPU, options="fast-math,fp16")), count=3, chunk=3),
]


def pytest_generate_tests(metafunc):
    long = metafunc.config.getoption("--long")
    chunks = [
        pytest.param(plan, seeds, id=f"{plan.mode}-{seeds.start}:{seeds.stop}")
        for plan in PLANS
        for seeds in plan.chunks(long)
    ]
    metafunc.parametrize(("plan", "seeds"), chunks)


def test_no_graph_is_wrong_and_few_are_refused(plan, seeds):
    plan.mode.engine.installed()
    findings = list(sweep(plan.mode, seeds))

    faults = [str(finding) for finding in findings if finding.verdict.is_fault]
    if faults:
        pytest.fail("\n\n".join(faults), pytrace=False)

    refusals = [str(finding) for finding in findings if finding.verdict.outcome == Outcome.REFUSED]
    assert len(refusals) <= math.ceil(plan.refused_share * len(seeds)), "\n".join(refusals)
