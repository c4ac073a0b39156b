"""Every kind of layer that armconv writes feeds every other, with a Concat or a second reader after it.

Arm NN's worst bugs need such neighbours: one layer writes into another's memory, or is removed or fused.
"""

import functools
import itertools
import random

import pytest

import armconv
from armconv import DataType
from armconv.armnn.constraints.bugs import shared_memory
from armconv.ir.lowering import arithmetic
from tests.support.engines import CPUACC, GPUACC, Engine
from tests.sweeps.motifs import Bundle, Deployment, failures, sample_of
from tests.sweeps.neighbours import PLAIN, SHAPES, chain, into_concat, motif
from tests.sweeps.steps import STEPS

PLACES = [(shape, axis) for shape in SHAPES for axis in range(len(shape))]
TYPES = (DataType.Float32, DataType.QAsymmS8, DataType.QAsymmU8)
# Optimize removes, moves or fuses these, or they are trusted to write into a Concat. So what is before them matters.
TRANSPARENT = ("ReLu", "Reshape", "Transpose")

LOSSY = [
    Deployment(Engine(CPUACC.build, "CpuAcc,CpuRef", "fast-math,fp16")),
    Deployment(Engine(GPUACC.build, "GpuAcc,CpuRef", "fast-math,fp16")),
    Deployment(CPUACC.with_fallback, fp16=True),
    Deployment(GPUACC.with_fallback, fp16=True),
]


def with_second_reader(names, shape, dtype):
    def build(numbers):
        first, second = chain(numbers, names, shape)
        return [numbers.stored(second), numbers.stored(arithmetic.maximum(first, -1))]

    return motif(names, "second reader", shape, dtype, build)


@functools.cache
def single_steps():
    """Each kind into a Concat, on every axis of every shape, in every type."""
    return [into_concat([name], *place, dtype) for name in STEPS for place in PLACES for dtype in TYPES]


@functools.cache
def pairs():
    """Each pair of kinds, in float and in 8 bits. The shape, the axis and the sign of the 8 bits are drawn."""
    draw = random.Random(0)
    motifs = []
    for names in itertools.product(STEPS, repeat=2):
        for dtype in (DataType.Float32, draw.choice(TYPES[1:])):
            places = draw.sample(PLACES, 6 if names[1] in TRANSPARENT else 1)
            motifs += [into_concat(names, *place, dtype) for place in places]
            motifs.append(with_second_reader(names, draw.choice(SHAPES), dtype))
    return motifs


def runnable(motifs, deployment):
    is_lossy = deployment in LOSSY
    lacks_fallback = deployment.target.backend is not None
    return [
        each
        for each in motifs
        if not (is_lossy and (each.dtype.is_quantized or each.is_discontinuous))
        and not (lacks_fallback and "Fallback" in each.name)
        and not ("fp16" in deployment.engine.options and "SequenceLstm" in each.name)
    ]


def test_a_sequence_lstm_that_a_load_option_breaks_is_noted(gpuacc, tmp_path):
    motifs = [into_concat(["SequenceLstm"], SHAPES[-1], 0, DataType.Float32)]
    notes = armconv.save(Bundle(motifs).network, tmp_path / "lstm.armnn")
    assert any("ReduceFp32ToFp16: use --fp16" in note for note in notes)
    (error,) = failures(motifs, Deployment(Engine(gpuacc.build, "GpuAcc,CpuRef", "fp16")), tmp_path).values()
    assert "LoadNetwork failed" in error
    assert failures(motifs, Deployment(gpuacc.with_fallback, fp16=True), tmp_path) == {}


def test_inputs_that_a_load_option_converts_are_joined_correctly(gpuacc, tmp_path):
    motifs = [into_concat(["Input"], SHAPES[-1], 1, DataType.Float32)]
    assert failures(motifs, Deployment(Engine(gpuacc.build, "GpuAcc,CpuRef", "fp16")), tmp_path) == {}


def test_the_steps_have_every_kind_that_is_trusted_to_write_in_place():
    network = Bundle([into_concat([name], SHAPES[-1], 0, DataType.Float32) for name in STEPS]).network
    trusted = (*shared_memory.HONOUR_STRIDES, *shared_memory.HONOUR_OFFSETS)
    assert {type(layer.kind) for layer in network} >= set(trusted)


@pytest.mark.parametrize("deployment", PLAIN + LOSSY, ids=str)
def test_each_kind_into_a_concat(deployment, long, tmp_path):
    deployment.engine.installed()
    motifs = runnable(single_steps(), deployment)
    assert failures(motifs if long else sample_of(motifs, 30, deployment), deployment, tmp_path) == {}


@pytest.mark.parametrize("deployment", PLAIN, ids=str)
def test_each_pair_of_kinds(deployment, long, tmp_path):
    deployment.engine.installed()
    motifs = runnable(pairs(), deployment)
    assert failures(motifs if long else sample_of(motifs, 30, deployment), deployment, tmp_path) == {}
