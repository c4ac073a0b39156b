"""Exports trained models for `benchmarks.peers`: python -m benchmarks.full_size_models FOLDER [NAME...]

Each is downloaded from Hugging Face, and written as FOLDER/NAME/model.onnx. Its samples go into calibration/ and tests/
beside it, and those two share no photograph or passage. The inputs are small, so that the emulator takes under a minute
for an inference. It needs: pip install torch "transformers>=5" onnxscript scikit-image
"""

import argparse
import pydoc_data.topics
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import skimage
import torch
import transformers

SAMPLE_COUNTS = {"calibration": 24, "tests": 4}
PHOTOGRAPHS = {
    "calibration": ("astronaut", "coffee", "immunohistochemistry", "rocket"),
    "tests": ("chelsea", "stereo_motorcycle"),
}
IMAGENET_MEANS = (0.485, 0.456, 0.406)
IMAGENET_DEVIATIONS = (0.229, 0.224, 0.225)

Sample = dict[str, torch.Tensor]
# By the name of their folder.
Samples = dict[str, list[Sample]]


class Exported(torch.nn.Module):
    """A function of a model and its inputs, as the module that the exporter needs."""

    def __init__(self, model: torch.nn.Module, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.model = model
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(self.model, *inputs)


def crops(part: str, side: int) -> Iterator[Sample]:
    """Random squares of scikit-image's photographs, normalized as for ImageNet."""
    generator = np.random.default_rng(side)
    for index in range(SAMPLE_COUNTS[part]):
        loaded = getattr(skimage.data, PHOTOGRAPHS[part][index % len(PHOTOGRAPHS[part])])()
        # A stereo pair comes with its disparity.
        photograph = loaded[0] if isinstance(loaded, tuple) else loaded
        size = int(min(photograph.shape[:2]) * generator.uniform(0.6, 1))
        top, left = generator.integers(np.subtract(photograph.shape[:2], size), endpoint=True)
        square = skimage.transform.resize(photograph[top : top + size, left : left + size], (side, side))
        normalized = (square - IMAGENET_MEANS) / IMAGENET_DEVIATIONS
        yield {"pixel_values": torch.from_numpy(normalized).float().permute(2, 0, 1)[None].contiguous()}


def pictures(side: int) -> Samples:
    return {part: list(crops(part, side)) for part in SAMPLE_COUNTS}


def texts(repository: str, tokens: int, as_sample: Callable[[torch.Tensor], Sample]) -> Samples:
    """Samples of the first tokens [1, tokens] of paragraphs of Python's manual."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    paragraphs = {text for topic in pydoc_data.topics.topics.values() for text in topic.split("\n\n")}
    # Code and tables are indented, or start with a sign.
    prose = sorted(" ".join(text.split()) for text in paragraphs if text[:1].isalpha())
    encoded = [tokenizer(text, truncation=True, max_length=tokens, return_tensors="pt").input_ids for text in prose]
    long_enough = [ids for ids in encoded if ids.shape[1] == tokens]
    drawn = iter(np.random.default_rng(tokens).permutation(len(long_enough)))
    return {part: [as_sample(long_enough[next(drawn)]) for _ in range(count)] for part, count in SAMPLE_COUNTS.items()}


def resnet50() -> tuple[Exported, Samples]:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return Exported(model, lambda model, pixels: model(pixels).logits), pictures(160)


def dinov2_small() -> tuple[Exported, Samples]:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    return Exported(model, lambda model, pixels: model(pixels).pooler_output), pictures(154)


def minilm() -> tuple[Exported, Samples]:
    repository = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(repository)
    samples = texts(repository, 96, lambda ids: {"input_ids": ids, "attention_mask": torch.ones_like(ids)})
    return Exported(model, lambda model, ids, mask: model(ids, mask).last_hidden_state), samples


def distilgpt2_step() -> tuple[Exported, Samples]:
    """The logits for one token, from the keys and values [layers, heads, tokens, width] of the 63 before it."""
    repository = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(repository, attn_implementation="eager").float().eval()

    def with_past(ids: torch.Tensor) -> Sample:
        past = model(ids[:, :-1]).past_key_values.layers
        stacked = {name: torch.cat([getattr(layer, name) for layer in past]) for name in ("keys", "values")}
        return {"token": ids[:, -1:], **stacked}

    def step(model: torch.nn.Module, token: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        past = transformers.DynamicCache()
        for index, pair in enumerate(zip(keys.split(1), values.split(1), strict=True)):
            past.update(*pair, index)
        logits = model(token, past_key_values=past).logits
        # A softmax ignores their large mean, which would count as signal.
        return logits - logits.mean(-1, keepdim=True)

    return Exported(model, step), texts(repository, 64, with_past)


MODELS = {build.__name__: build for build in (resnet50, dinov2_small, minilm, distilgpt2_step)}


@torch.no_grad()
def export(name: str, folder: Path) -> None:
    """Write the model and its samples. The folder appears only once it is whole."""
    module, samples = MODELS[name]()
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    for part, members in samples.items():
        (partial / part).mkdir(parents=True)
        for index, sample in enumerate(members):
            np.savez(partial / part / f"{index:02}.npz", **{key: tensor.numpy() for key, tensor in sample.items()})
    example = samples["tests"][0]
    names = {"input_names": list(example), "output_names": ["result"]}
    torch.onnx.export(module.eval(), (*example.values(),), partial / "model.onnx", external_data=False, **names)
    partial.rename(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("only", nargs="*", metavar="NAME", help=f"of {', '.join(MODELS)} (default: all)")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.only) - set(MODELS)):
        sys.exit(f"there is no model called {', '.join(unknown)}")
    for name in arguments.only or MODELS:
        if not (arguments.folder / name).exists():
            export(name, arguments.folder / name)
        print(f"{name} is in {arguments.folder}")


if __name__ == "__main__":
    main()
