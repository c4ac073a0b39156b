import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from onnx.reference import ReferenceEvaluator

from tests.onnx.models import check, check_model, floats, integers, merge, refusal, run_converted, single
from tests.support.comparing import assert_close

EQUATIONS = [
    "ij,jk",
    "ij->ji",
    "ba",
    "ij->",
    "ii->i",
    "iji->j",
    "i,i",
    "i,j->ij",
    "ij,ij->ij",
    "bhid,bhjd->bhij",
    "bchw,bkc->bkhw",
    "ij,jk,kl->li",
    "ijk,jl->i",
]


@given(mutually_broadcastable_shapes(signature="(m?,k),(k,n?)->(m?,n?)", max_dims=3, max_side=3), st.integers(1, 2))
def test_any_matmul(quick_engine, shapes, live):
    a, b = shapes.input_shapes
    check(quick_engine, "MatMul", floats(*a), floats(*b, seed=1), live=live)


def test_products(engine):
    cases = [
        single("Gemm", floats(3, 3), floats(3, 3, seed=1), floats(3), live=live, transA=a, transB=b)
        for live in (1, 3)
        for a in (0, 1)
        for b in (0, 1)
    ]
    for alpha, shape in [(1.0, ()), (1.0, (2, 1)), (1.0, (1, 4)), (0.5, (4,)), (-2.0, (2, 4))]:
        cases.append(single("Gemm", floats(2, 3), floats(3, 4), floats(*shape), alpha=alpha, beta=0.3))
    cases += [single("Gemm", floats(2, 3), floats(3, 4)), single("MatMul", integers(2, 3), integers(3, 4), live=2)]
    cases.append(single("MatMul", floats(2, 1, 3, 3), floats(3, 3, 3), live=2))
    check_model(engine, *merge(cases), input_ranges={"14.MatMul.x0": (-9, 9), "14.MatMul.x1": (-9, 9)})


@pytest.mark.parametrize("shape", [(3,), (2, 3, 3)])
def test_gemm_of_other_ranks(quick_engine, shape):
    model, feeds = single("Gemm", floats(*shape), floats(4, 3), floats(4), opset=29, transA=1, transB=1)
    assert_close(run_converted(quick_engine, model, feeds)["y0"], ReferenceEvaluator(model).run(None, feeds)[0])


@pytest.mark.parametrize("equal_sizes", [False, True])
def test_einsum(engine, equal_sizes):
    cases = []
    for equation in EQUATIONS:
        terms = equation.partition("->")[0].split(",")
        shapes = [[3 if equal_sizes else 2 + ord(label) % 4 for label in term] for term in terms]
        operands = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
        cases.append(single("Einsum", *operands, live=1 + equal_sizes, equation=equation))
    cases.append(single("Einsum", floats(2, 1, 3, 4), floats(1, 5, 4, 2), live=2, equation="...ij,...jk->...ik"))
    cases.append(single("Einsum", floats(2, 3, 3), equation="...ii->...i"))
    check_model(engine, *merge(cases))


@pytest.mark.parametrize("equation", ["ij,jk", "i", "ij->k", "ij->ii", "ii", "i.j"])
def test_equations_that_do_not_fit(equation):
    assert "Einsum" in refusal(single("Einsum", floats(2, 3), equation=equation)[0])
