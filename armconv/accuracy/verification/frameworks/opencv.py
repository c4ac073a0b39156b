"""Runs Caffe models on OpenCV, as Caffe itself has no package."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import cv2
import numpy as np
from google.protobuf import text_format

from armconv.accuracy.verification.frameworks.base import Framework
from armconv.base.files import read_file
from armconv.ir.graph import Array
from armconv.parsers.caffe.schema import NET
from armconv.parsers.cutting import needed_nodes
from armconv.parsers.messages import enum_name, is_text
from armconv.parsers.source import Node, SourceModel

if not hasattr(cv2.dnn, "readNetFromCaffe"):
    raise ImportError(f"version {cv2.__version__} has no Caffe reader")

# Layers of Caffe's forks that OpenCV has under another name.
_OWN_NAMES = {"DepthwiseConvolution": "Convolution", "SpatialDropout": "Dropout", "Transpose": "Permute"}


class OpenCv(Framework):
    """OpenCV's dnn module, on a definition that is written anew for the tensors asked for."""

    title = f"OpenCV {cv2.__version__}"
    errors = (cv2.error,)
    keeps_rank = False
    known_differences: ClassVar[Mapping[str, str]] = {
        "Axpy": "OpenCV scales the third bottom, and the layer's authors the second",
        "Deconvolution": "OpenCV differs from Caffe where there is a dilation",
        "DetectionOutput": "OpenCV orders equal scores as it likes",
        "ELU": "OpenCV ignores lambda",
        "InnerProduct": "OpenCV differs from Caffe where transpose is set",
        "LRN": "OpenCV differs from Caffe within a channel",
        "Log": "OpenCV ignores base, scale and shift",
        "MVN": "OpenCV differs from Caffe where eps is large",
        "Pooling": "OpenCV differs from Caffe where only one axis is padded, or a window lies outside the data",
        "ReLU6": "OpenCV ignores negative_slope",
        "Scale": "OpenCV differs from Caffe where the scale is a second bottom and there is a bias",
        "Swish": "OpenCV ignores beta",
    }

    def __init__(self, model: SourceModel) -> None:
        super().__init__(model)
        self._model = model
        self._weights = b"" if is_text(model.files[-1]) else read_file(model.files[-1])
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)

    def run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> Sequence[Array]:
        taps = {f"armconv_tap_{position}": name for position, name in enumerate(names)}
        buffers = (np.frombuffer(data, np.uint8) for data in (self._prototxt(feeds, taps), self._weights) if data)
        net = cv2.dnn.readNetFromCaffe(*buffers)
        net.enableFusion(False)
        net.enableWinograd(False)
        for name, values in feeds.items():
            # Without this, the last of three axes would become the channels of a picture.
            net.setInput(cv2.Mat(np.ascontiguousarray(values, np.float32), wrap_channels=False), name)
        results = zip(names, map(np.array, net.forward(list(taps))), strict=True)
        return [_real_detections(x) if self.producers[name].operator == "DetectionOutput" else x for name, x in results]

    def _prototxt(self, feeds: Mapping[str, Array], taps: Mapping[str, str]) -> bytes:
        """The needed layers, none in place. OpenCV gives results by layer name, so each wanted blob gets a layer."""
        net = NET.root(text=True)
        net.input.extend(feeds)
        needed = set(needed_nodes(self.producers, list(taps.values()), feeds))
        for node in (node for node in self._model.nodes if node in needed):
            _add_layer(net, node, [f"{name}/replaced" if name in feeds else name for name in node.outputs])
        for tap, name in taps.items():
            net.layer.add(name=tap, type="Power", bottom=[name], top=[tap])
        return text_format.MessageToString(net).encode()


def _real_detections(table: Array) -> Array:
    """DetectionOutput's rows without those that OpenCV fills the table with, which hold an image's number at most."""
    rows = table.reshape(-1, table.shape[-1])
    return np.asarray(rows[rows[:, 1:].any(1)][None, None])


def _spell_out_detection(params: Any) -> None:
    """Set the fields that OpenCV has no defaults for, or other ones."""
    for name in ("share_location", "background_label_id", "code_type", "keep_top_k"):
        setattr(params, name, getattr(params, name))
    params.nms_param.nms_threshold = params.nms_param.nms_threshold
    params.ClearField("save_output_param")


def _add_layer(net: Any, node: Node, tops: Sequence[str]) -> None:
    """Copy a layer into the definition, spelled in a way that OpenCV reads correctly."""
    layer = net.layer.add()
    layer.MergeFromString(node.record.params.SerializeToString())
    layer.bottom[:] = node.inputs
    layer.top[:] = tops
    if layer.type == "Transpose":
        layer.permute_param.order[:] = layer.transpose_param.dim
        layer.ClearField("transpose_param")
    layer.type = _OWN_NAMES.get(layer.type, layer.type)
    # OpenCV ignores the spellings that it does not know.
    if layer.pooling_param.HasField("round_mode"):
        layer.pooling_param.ceil_mode = enum_name(layer.pooling_param, "round_mode") == "CEIL"
        layer.pooling_param.ClearField("round_mode")
    for params, older in ((layer.concat_param, "concat_dim"), (layer.slice_param, "slice_dim")):
        if params.HasField(older):
            params.axis = getattr(params, older)
    # Its priors are clipped by default, and Caffe's are not.
    if layer.type == "PriorBox":
        layer.prior_box_param.clip = layer.prior_box_param.clip
    if layer.type == "DetectionOutput":
        _spell_out_detection(layer.detection_output_param)
    # It ignores k, which can be taken out: (k + a s) ^ -b = k ^ -b (1 + a s / k) ^ -b.
    lrn = layer.lrn_param
    if layer.type == "LRN" and lrn.k not in (0, 1) and enum_name(lrn, "norm_region") == "ACROSS_CHANNELS":
        lrn.alpha /= lrn.k
        layer.top[0] = f"{tops[0]}/unscaled"
        scaling = net.layer.add(name=layer.top[0], type="Power", bottom=layer.top, top=tops)
        scaling.power_param.scale = lrn.k**-lrn.beta
        lrn.ClearField("k")
