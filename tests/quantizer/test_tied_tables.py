"""A table of embeddings that gives the logits too is stored once, against ONNX Runtime."""

import dataclasses

import numpy as np
import onnxruntime
import pytest

import armconv
from armconv import layers
from armconv.compiler.quantizer import tied_tables
from armconv.compiler.tuning import products
from tests.quantizer.models import Model, layers_of, make
from tests.support.engines import CPUACC, CPUREF, GPUACC

TOKENS, WIDTH = 1000, 128
# The first and the last token of each piece, if the table is split in three.
EDGES = np.array([0, 335, 336, 671, 672, 999, -1, -1000], np.int32)


@dataclasses.dataclass(frozen=True)
class LanguageModel(Model):
    def samples(self, count=32, seed=0):
        return {"ids": np.random.default_rng(seed).integers(0, TOKENS, (count, *self.shapes["ids"]), np.int32)}

    def snr_at_edges(self, engine, report):
        """The worst ratio of the embeddings, and of the logits."""
        session = onnxruntime.InferenceSession(self.path)
        ratios = []
        for ids in EDGES.reshape(-1, *self.shapes["ids"]):
            # The product prepares its weights in the first inference, and must leave them to the look-up.
            actual = engine.run(report.output, {"ids": ids}, repeats=2)
            pairs = zip(session.run(None, {"ids": ids}), (actual["rows"], actual["logits"]), strict=True)
            ratios.append([np.linalg.norm(want) / np.linalg.norm(got - want) for want, got in pairs])
        return 20 * np.log10(np.min(ratios, axis=0))


def language_model(folder, rows, smallest_gamma=0.01):
    """Its gammas are as uneven as GPT-2's, and all its embeddings have much in common."""
    generator = np.random.default_rng(0)
    gamma = np.concatenate([[smallest_gamma, -1, 4], generator.uniform(0.8, 1.5, WIDTH - 3)])
    table = generator.normal(0, 1, (TOKENS, WIDTH)) * generator.uniform(0.5, 2, (TOKENS, 1))
    text = f"""(int32[{rows}] ids) => (float[{rows},128] rows, float[{rows},1000] logits) {{
        rows = Gather(table, ids) mixed = Gemm<transB=1>(rows, w)
        normal = LayerNormalization(mixed, gamma, beta) logits = Gemm<transB=1>(normal, table)
    }}"""
    common = generator.normal(0, 0.5, WIDTH)
    model = make(folder, text, table=table + common, w=(WIDTH, WIDTH), gamma=gamma, beta=(WIDTH,))
    return LanguageModel(model.path, model.shapes)


def copies_of_table(report):
    sizes = [layer.output.info.size for layer in layers_of(report, layers.Constant)]
    return sum(sizes) // (TOKENS * WIDTH)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(products, "_LARGEST_PIECE_BYTES", 50_000)
    monkeypatch.setattr(products, "_LARGEST_PREPARED_BYTES", 50_000)


@pytest.mark.parametrize("engine", [CPUREF, CPUACC, GPUACC], ids=str)
@pytest.mark.parametrize(("rows", "scheme"), [(2, "int8"), (8, "int8"), (4, "uint8")])
def test_the_embeddings_come_from_the_weights_of_the_logits(tmp_path, engine, rows, scheme):
    model = language_model(tmp_path, rows)
    report = model.quantize(scheme=scheme, backend=engine.installed().backend, min_snr=0)
    assert copies_of_table(report) == 1
    of_rows, of_logits = model.snr_at_edges(engine, report)
    assert of_rows > 33
    assert of_logits > 23


@pytest.mark.parametrize("engine", [CPUREF, CPUACC, GPUACC], ids=str)
@pytest.mark.parametrize("rows", [1, 8])
@pytest.mark.usefixtures("small_pieces")
def test_each_row_is_found_in_its_piece(tmp_path, engine, rows):
    model = language_model(tmp_path, rows)
    report = model.quantize(optimize_for="memory", min_snr=0)
    filters = [layer.producers[1] for layer in layers_of(report, layers.Convolution2d)]
    assert [each.output.info.shape[0] for each in filters if len(each.consumers) == 2] == [336, 336, 328]
    assert copies_of_table(report) == 1
    assert model.snr_at_edges(engine.installed(), report)[0] > 33


@pytest.mark.usefixtures("small_pieces")
def test_converting_the_file_again_adds_no_copy(tmp_path, quick_engine):
    model = language_model(tmp_path, 8)
    again = armconv.convert(model.quantize(optimize_for="memory", min_snr=0).output, tmp_path / "again.armnn")
    assert copies_of_table(again) == 1
    assert model.snr_at_edges(quick_engine, again)[0] > 33


def test_the_oldest_release_reads_the_table_too(tmp_path, old_cpuref):
    model = language_model(tmp_path, 8)
    assert model.snr_at_edges(old_cpuref, model.quantize(scheme="uint8", target="20.08", min_snr=0))[0] > 33


def test_a_gamma_of_zero_leaves_the_table_its_own_copy(tmp_path, quick_engine):
    model = language_model(tmp_path, 8, smallest_gamma=0)
    report = model.quantize(min_snr=0)
    assert copies_of_table(report) == 2
    assert model.snr_at_edges(quick_engine, report)[0] > 33


def test_a_table_that_would_come_back_too_coarse_has_its_own_copy(tmp_path, monkeypatch, quick_engine):
    monkeypatch.setattr(tied_tables, "_LEAST_SNR_DB", 60)
    model = language_model(tmp_path, 8)
    report = model.quantize(min_snr=0)
    assert copies_of_table(report) == 2
    of_rows, of_logits = model.snr_at_edges(quick_engine, report)
    assert of_rows > 33
    assert of_logits > 23


@pytest.mark.parametrize(("name", "least_snr"), [("logits", 33), ("rows", np.inf)])
def test_a_reader_that_is_kept_float_has_its_own_copy(tmp_path, quick_engine, name, least_snr):
    model = language_model(tmp_path, 8)
    report = model.quantize(keep_float=[name], min_snr=0)
    assert copies_of_table(report) == 2
    with np.errstate(divide="ignore"):
        assert model.snr_at_edges(quick_engine, report)[0] >= least_snr
