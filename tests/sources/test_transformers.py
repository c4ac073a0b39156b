"""Models of Transformers, in a folder and in the hub's cache, against Transformers. No test reaches the hub."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import armconv
from tests.sources.frameworks import VOCABULARY, cached_repository, framework, pretrained, saved

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """The folder of hf://tests/tiny-1.0 in a cache of the test's own."""
    constants = framework("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.chdir(tmp_path)
    return cached_repository(tmp_path / "hub", "tests/tiny-1.0")


def test_a_picture_model_from_the_hub_brings_its_preprocessing(snapshot, tmp_path, cpuacc):
    model = saved(pretrained("ViTForImageClassification", "ViTConfig", image_size=16, patch_size=8, **SIZES), snapshot)
    settings = {"size": {"height": 16, "width": 16}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.25, 0.5]}
    processor = framework("transformers").ViTImageProcessorPil(**settings)
    processor.save_pretrained(snapshot)
    pictures = np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8)
    (tmp_path / "photos").mkdir()
    for index, picture in enumerate(pictures):
        Image.fromarray(picture).save(tmp_path / f"photos/{index}.png")

    report = armconv.convert("hf://tests/tiny-1.0", embed_preprocessing=True, inputs="photos", verify=True)
    assert (report.source, report.output) == ("hf://tests/tiny-1.0", "tiny-1.0.armnn")
    assert report.verification.passed
    assert "Transformers" in report.verification.summary
    expected = model(**processor(pictures[0], return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(cpuacc.run(report.output, {"pixel_values": pictures[:1]})["logits"], expected, atol=1e-4)
    assert armconv.quantize("hf://tests/tiny-1.0@v2", calibration="photos").output == "tiny-1.0.int8.armnn"


def test_plain_text_is_tokenized_for_a_model_in_a_folder(tmp_path):
    model = pretrained("BertModel", "BertConfig", vocab_size=len(VOCABULARY), **SIZES)
    saved(model, tmp_path / "bert", with_tokenizer=True)
    (tmp_path / "notes.TXT").write_bytes("\ufeffthe cat sits\r\n\r\na dog runs under the tree on a mat\r\n".encode())
    options = {"dims": {"sequence": 6}, "inputs": tmp_path / "notes.TXT"}
    report = armconv.convert(tmp_path / "bert", verify=True, **options)
    assert report.verification.passed

    armconv.verify(tmp_path / "bert", report.output, inputs=options["inputs"], save_case=tmp_path / "case")
    cases = sorted((tmp_path / "case").glob("*/case.json"))
    ids = [np.loadtxt(case.with_name("input_0.txt")).ravel().tolist() for case in cases]
    assert ids == [[2, 4, 6, 0, 0, 0], [3, 5, 7, 9, 2, 11]]


def test_a_file_on_the_hub_comes_with_its_weights(snapshot, cpuref):
    text = '<ir_version: 8, opset_import: ["": 17]> m (float[300] x) => (float[300] y) { y = Add(x, w) }'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full(300, 2, np.float32), "w"))
    (snapshot / "onnx").mkdir()
    onnx.save(model, snapshot / "onnx/model.onnx", save_as_external_data=True, location="weights")
    assert armconv.convert("hf://tests/tiny-1.0@v2/onnx/model.onnx").output == "model.armnn"
    assert cpuref.run("model.armnn", {"x": np.ones(300, np.float32)})["y"].tolist() == [3] * 300
    (snapshot / "onnx/weights").unlink()
    with pytest.raises(armconv.ConversionError, match=r"cannot download hf://tests/tiny-1.0/onnx/weights"):
        armconv.convert("hf://tests/tiny-1.0/onnx/model.onnx")


def test_a_batch_takes_a_folder_and_an_address_from_its_manifest(snapshot, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    shutil.copy(Path(__file__).parents[2] / "examples/edges.onnx", snapshot)
    saved(pretrained("BertModel", "BertConfig", vocab_size=8, **SIZES), tmp_path / "list/bert")
    manifest = tmp_path / "list/models.toml"
    manifest.write_text('[[model]]\npath = "bert"\n[[model]]\npath = "hf://tests/tiny-1.0/edges.onnx"')
    for statuses in (["converted", "converted"], ["up to date", "converted"]):
        assert [model.status for model in armconv.batch(manifest, "out", jobs=1).models] == statuses
    assert sorted(file.name for file in Path("out").rglob("*.armnn")) == ["bert.armnn", "edges.armnn"]


def test_a_repositorys_own_code_is_not_run(tmp_path):
    framework("transformers")
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'mark')!r}, 'w')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(armconv.ConversionError, match=r"Transformers cannot load.*code"):
        armconv.convert(tmp_path)
    assert not (tmp_path / "mark").exists()


def test_missing_weights_are_refused_and_not_made_up(tmp_path):
    saved(pretrained("BertModel", "BertConfig", vocab_size=8, **SIZES), tmp_path / "body")
    saved(pretrained("BertForSequenceClassification", "BertConfig", vocab_size=8, **SIZES), tmp_path / "whole")
    shutil.copy(tmp_path / "body/model.safetensors", tmp_path / "whole")
    with pytest.raises(armconv.ConversionError, match=r"lacks the weights 'classifier.bias'"):
        armconv.convert(tmp_path / "whole")


def test_a_language_model_steps_through_its_cache(tmp_path, cpuacc):
    torch = framework("torch")
    settings = {"vocab_size": len(VOCABULARY), "num_key_value_heads": 1, "max_position_embeddings": 9}
    model = saved(pretrained("LlamaForCausalLM", "LlamaConfig", **settings, **SIZES), tmp_path / "lm", True)
    (tmp_path / "notes.txt").write_text("the cat sits on a mat")
    with pytest.raises(armconv.UsageError, match="9 at most"):
        armconv.convert(tmp_path / "lm", cache_length=10)

    report = armconv.convert(tmp_path / "lm", cache_length=6, inputs=tmp_path / "notes.txt", verify=True)
    assert report.verification.passed
    tokens = [2, 4, 6, 8, 3, 10]
    with armconv.Session(report.output, on="emulator") as session:
        logits = [session.run({"input_ids": np.array([[token]])})["logits"][0, 0] for token in tokens]
    np.testing.assert_allclose(logits, model(torch.tensor([tokens])).logits[0].detach(), atol=1e-4)


def test_an_encoders_outputs_are_set_once_in_its_decoder(tmp_path, cpuacc):
    torch = framework("torch")
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    settings = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()}
    settings |= dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)
    settings |= {"vocab_size": 12, "d_model": 16, "num_mel_bins": 8, "max_source_positions": 5, "init_std": 0.3}
    model = saved(pretrained("WhisperForConditionalGeneration", "WhisperConfig", **settings), tmp_path / "speech")
    extractor = framework("transformers").WhisperFeatureExtractor(feature_size=8, hop_length=1600, chunk_length=1)
    extractor.save_pretrained(tmp_path / "speech")
    with pytest.raises(armconv.UsageError, match=r"--signature encoder.*--cache-length"):
        armconv.convert(tmp_path / "speech")

    encoder = armconv.convert(tmp_path / "speech", signature="encoder", verify=True)
    decoder = armconv.convert(tmp_path / "speech", cache_length=4, verify=True)
    assert encoder.verification.passed
    assert decoder.verification.passed
    features, tokens = torch.randn(1, 8, 10), [0, 5, 7, 2]
    with armconv.Session(decoder.output, on="emulator") as session:
        session.set(cpuacc.run(encoder.output, {"input_features": features.numpy()}))
        logits = [session.run({"decoder_input_ids": np.array([[token]])})["logits"][0, 0] for token in tokens]
    expected = model(features, decoder_input_ids=torch.tensor([tokens])).logits[0].detach()
    np.testing.assert_allclose(logits, expected, atol=1e-4)
