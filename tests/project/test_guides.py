"""Follows each guide, and compares what its program prints with the source's framework.

A small model with the same inputs and outputs stands in for the result of an export, or for a model on the hub. Every
other block of the page is run as it is written.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests.project import stand_ins
from tests.project.markdown import all_blocks, read_page
from tests.sources.frameworks import VOCABULARY, cached_repository, framework, pretrained, saved
from tests.support.engines import need


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    need(shutil.which("cmake"), "needs cmake")
    monkeypatch.chdir(tmp_path)
    stand_ins.write_photos(tmp_path / "photos", 4)


def follow(name):
    """Run a guide's blocks after its export in one shell, and return all that they print."""
    after_export = re.sub(r"## 1\. Export.*?\n## ", "", read_page(f"docs/guides/{name}.md"), flags=re.DOTALL)
    script = ['armconv() { python -m armconv "$@"; }']
    for number, (language, code) in enumerate(all_blocks(after_export)):
        file = Path(f"block{number}.{language}")
        file.write_text(code)
        replace_use = f"sed -i -e '/^void Use(/,/^}}/{{/^}}/r {file}' -e 'd}}' app/main.cpp"
        script.append({"sh": code, "python": f"python {file}", "cpp": replace_use}[language])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-e", "-c", "\n".join(script)], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert ("Self-test passed." in done.stdout) == ("```cpp" in after_export)
    return done.stdout


def pixels(number, size):
    picture = Image.open(f"photos/{number}.png").resize(size, Image.Resampling.NEAREST)
    return np.asarray(picture, np.float32).transpose(2, 0, 1)[None]


def test_the_detector_finds_the_boxes_of_each_frame(cpuacc):
    stand_ins.detector("yolo11n.onnx")
    printed = follow("detector")
    assert len(re.findall("^Verified: .* on CpuAcc,CpuRef of Arm NN", printed, re.MULTILINE)) == 2

    session = onnxruntime.InferenceSession("yolo11n.onnx")
    expected = []
    for frame in range(2):
        (rows,) = session.run(None, {"images": pixels(frame, (384, 288)) / 255})
        expected += [[frame, row[5], row[4], *row[:4] * 640 / 384] for row in rows[0] if row[4]]
    lines = re.findall(r"^frame \d.*", printed, re.MULTILINE)
    found = [list(map(float, re.findall(r"[\d.]+", line))) for line in lines]
    assert len(expected) == 4
    # The frames are resized twice, which blurs the cells' edges and so lowers their scores.
    # Python prints them, and then C++.
    np.testing.assert_allclose(found, expected * 2, atol=0.05)


def test_the_embeddings_have_the_cosines_of_the_source(gpuacc):
    stand_ins.encoders("image.onnx", "text.onnx")
    printed = follow("embeddings")
    assert len(re.findall("^Verified: .* on GpuAcc of Arm NN", printed, re.MULTILINE)) == 2

    crops = np.fromfile("app/photos.rgb", np.uint8).reshape(3, 1, 224, 224, 3)
    images = (crops / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    session = onnxruntime.InferenceSession("image.onnx")
    vectors = np.array([session.run(None, {"image": x.transpose(0, 3, 1, 2).astype("f")})[0][0] for x in images])
    on_gpu = np.array([gpuacc.run(Path("image.armnn"), {"image": x})["vector"][0] for x in crops])
    assert (vectors @ vectors[0])[1:].max() < 0.99
    assert ((on_gpu * vectors).sum(1) / np.linalg.norm(on_gpu, axis=1)).min() > 0.999
    cosines = np.array(re.findall(r"^photo \d: cosine (.*)", printed, re.MULTILINE), float)
    np.testing.assert_allclose(cosines, np.tile(on_gpu @ on_gpu[0], 2), atol=1e-5)


def test_the_decoder_generates_the_tokens_of_the_source(cpuacc, tmp_path, monkeypatch):
    torch = framework("torch")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1}
    settings = {"vocab_size": len(VOCABULARY), "num_hidden_layers": 1, "initializer_range": 0.05, **sizes}
    folder = cached_repository(tmp_path / "hub", "HuggingFaceTB/SmolLM2-135M-Instruct")
    model = saved(pretrained("LlamaForCausalLM", "LlamaConfig", **settings), folder, with_tokenizer=True)
    Path("notes.txt").write_text(" ".join(np.random.default_rng(0).choice(VOCABULARY, 80)))
    printed = follow("decoder")
    assert re.search("^Verified: .* on CpuAcc,CpuRef of Arm NN", printed, re.MULTILINE)

    tokens = [VOCABULARY.index(word) for word in printed.splitlines()[-1].split()]
    prompt_length = 5
    assert len(tokens) == 21
    logits = model(torch.tensor([tokens[:-1]])).logits[0, prompt_length - 1 :].detach().numpy()
    # In 8 bits, a near tie may go either way.
    chosen = logits[np.arange(len(logits)), tokens[prompt_length:]]
    assert (logits.max(1) - chosen).max() < 0.1 * logits.std()
