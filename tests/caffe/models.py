"""Writes small Caffe models."""

from dataclasses import dataclass, field

import numpy as np
from google.protobuf import text_format

from armconv.parsers.caffe.schema import NET

IMAGE = (2, 4, 7, 6)


def random(shape, low=-1.0, high=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(np.float32)


def layer(kind, params="", bottoms=("x",), tops=("y",), name=None):
    wires = [f'bottom: "{blob}"' for blob in bottoms] + [f'top: "{blob}"' for blob in tops]
    return f'layer {{\n  name: "{name or tops[0]}"\n  type: "{kind}"\n  {" ".join(wires)}\n  {params}\n}}\n'


def dims(shape):
    return " ".join(f"dim: {size}" for size in shape)


def input_layer(blob, shape, name=None):
    return layer("Input", f"input_param {{ shape {{ {dims(shape)} }} }}", (), [blob], name)


def fill_blob(blob, values, storage="float"):
    values = np.asarray(values)
    if storage == "legacy":
        blob.num, blob.channels, blob.height, blob.width = (1,) * (4 - values.ndim) + values.shape
    else:
        blob.shape.dim.extend(values.shape)
    if storage == "half":
        blob.raw_data_type, blob.raw_data = "FLOAT16", values.astype("<f2").tobytes()
    else:
        (blob.double_data if storage == "double" else blob.data).extend(values.ravel().tolist())


def merged(prototxt, weights, storage="float"):
    """A NetParameter with each layer's blobs in it."""
    net = text_format.Parse(prototxt, NET.root(text=True), allow_unknown_field=True)
    for record in net.layer or net.layers:
        for values in weights.get(record.name, ()):
            fill_blob(record.blobs.add(), values, storage)
    return net


def caffemodel(weights, storage="float"):
    return merged("".join(f'layer {{ name: "{name}" }}' for name in weights), weights, storage).SerializeToString()


def write(folder, prototxt, weights=None, storage="float"):
    """net.prototxt, with net.caffemodel beside it if there are weights."""
    path = folder / "net.prototxt"
    path.write_text(prototxt)
    if weights:
        path.with_suffix(".caffemodel").write_bytes(caffemodel(weights, storage))
    return path


@dataclass
class Case:
    """One layer. Bottoms and blobs are shapes, to be filled at random, or arrays.

    `definition` computes the tops from the bottoms and the blobs in NumPy; without one, OpenCV does.
    """

    kind: str
    params: str = ""
    blobs: list = field(default_factory=list)
    bottoms: list = field(default_factory=lambda: [IMAGE])
    tops: int = 1
    definition: object = None

    def __post_init__(self):
        self.blobs, self.bottoms = (
            [
                random(item, seed=seed) if isinstance(item, tuple) else np.float32(item)
                for seed, item in enumerate(items, n)
            ]
            for n, items in ((100, self.blobs), (0, self.bottoms))
        )

    def feeds(self, prefix=""):
        return {f"{prefix}x{position}": value for position, value in enumerate(self.bottoms)}

    def top_names(self, prefix=""):
        return [f"{prefix}y{position}" for position in range(self.tops)]

    def prototxt(self, prefix=""):
        inputs = "".join(input_layer(name, value.shape) for name, value in self.feeds(prefix).items())
        return inputs + layer(self.kind, self.params, self.feeds(prefix), self.top_names(prefix), f"{prefix}subject")

    def write(self, folder):
        return write(folder, self.prototxt(), {"subject": self.blobs})

    def expected(self, folder):
        if self.definition:
            tops = self.definition(*self.bottoms, *self.blobs)
            return tops if isinstance(tops, list) else [tops]
        # OpenCV names layers rather than blobs, and makes only those tops that something reads.
        readers = {top: f"copy_of_{top}" for top in self.top_names()}
        copies = "".join(layer("Power", "", [top], [reader]) for top, reader in readers.items())
        path = write(folder, self.prototxt() + copies, {"subject": self.blobs})
        return run_opencv(path, self.feeds(), list(readers.values()))


def run_opencv(prototxt, feeds, layer_names):
    import cv2

    net = cv2.dnn.readNetFromCaffe(str(prototxt), str(prototxt.with_suffix(".caffemodel")))
    net.enableFusion(False)
    for name, value in feeds.items():
        net.setInput(value, name)
    return list(net.forward(layer_names))
