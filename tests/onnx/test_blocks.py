import pytest

from tests.onnx.models import check, check_model, floats, integers, merge, refusal, single

CASES = {
    f"{mode} {shape}": single("DepthToSpace", floats(*shape), blocksize=block, mode=mode)
    for mode in ("DCR", "CRD")
    for shape, block in [((2, 18, 4, 5), 3), ((8, 8, 8, 8), 2), ((1, 4, 2, 3), 2)]
}
CASES |= {
    "space to depth": single("SpaceToDepth", floats(2, 3, 4, 10), blocksize=2),
    "space to depth, all equal": single("SpaceToDepth", floats(4, 4, 4, 4), blocksize=2),
    "columns": single("Col2Im", floats(2, 12, 12), [5, 6], [2, 3], strides=[2, 1], pads=[1, 0, 0, 0]),
    "columns that leave a rest": single("Col2Im", floats(1, 8, 4), [6, 7], [2, 2], strides=[3, 3], dilations=[1, 2]),
    "columns in 3d": single("Col2Im", floats(1, 8, 12), [3, 3, 3], [2, 1, 2]),
}


@pytest.mark.parametrize("name", CASES)
def test_blocks(quick_engine, name):
    check_model(quick_engine, *CASES[name])


def test_blocks_on_cpuacc(cpuacc):
    check_model(cpuacc, *merge(CASES.values()))


@pytest.mark.parametrize("scale", [None, [2, 3]])
def test_crop(cpuref, scale):
    check(cpuref, "Crop", floats(2, 3, 7, 8), border=[1, 2, 3, 0], scale=scale, opset=7)


def test_refusals():
    assert "mode 'RDC'" in refusal(single("DepthToSpace", integers(1, 4, 2, 2), blocksize=2, mode="RDC")[0])
    assert "does not hold" in refusal(single("Col2Im", floats(1, 4, 5), [3, 3], [2, 2])[0])
