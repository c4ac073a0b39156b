"""Exports Keras models and SavedModels to TFLite, with TensorFlow's converter."""

from __future__ import annotations

import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from armconv.base.errors import UsageError, require
from armconv.base.files import write_file
from armconv.base.options.groups import SourceOptions
from armconv.base.wording import quoted
from armconv.frontend.exporting.calling import framework_call
from armconv.frontend.exporting.origin import Origin, Original
from armconv.ir.graph import Array, Shape
from armconv.parsers.cutting import check_name
from armconv.parsers.formats import files_to_export

_DEFAULT_SIGNATURE = "serving_default"


def export_keras(path: Path, stem: str, options: SourceOptions) -> Origin:
    """Export a .keras or .h5 model. Keras's safe mode refuses one that holds Python code."""
    options.refuse(["signature"], "on a Keras model")
    scratch = _scratch()
    with framework_call(f"Keras cannot read {path}"):
        import keras
        import tensorflow as tf

        backend = keras.config.backend()
        if backend != "tensorflow":
            raise UsageError(f"Keras is set to use {backend}. To export {path}, set KERAS_BACKEND=tensorflow")
        model = keras.saving.load_model(_with_keras_extension(path, scratch), compile=False, safe_mode=True)
    inputs = getattr(model, "inputs", None) or []
    require(inputs, f"{path} does not state its inputs. Build it on a keras.Input, or export it as a SavedModel")
    specs = _fixed_specs({x.name: tf.TensorSpec(x.shape, x.dtype) for x in inputs}, options)
    names = getattr(model, "output_names", None) or [f"output_{index}" for index in range(len(model.outputs))]

    def call(feeds: Mapping[str, Any]) -> dict[str, Any]:
        arguments = keras.tree.pack_sequence_as(getattr(model, "input", inputs[0]), [feeds[x.name] for x in inputs])
        results = model(arguments, training=False)
        return results if isinstance(results, dict) else dict(zip(names, keras.tree.flatten(results), strict=True))

    saved = Path(scratch.name, "saved")
    with framework_call(f"Keras cannot export {path}"):
        archive = keras.export.ExportArchive()
        archive.track(model)
        archive.add_endpoint(_DEFAULT_SIGNATURE, call, [specs])
        archive.write_out(str(saved), verbose=False)
    file = _converted(saved, _DEFAULT_SIGNATURE, scratch, path)
    original = Original(f"Keras {keras.__version__}", _on_arrays(call, specs))
    return Origin(file, str(path), stem, files_to_export(path), original, scratch=[scratch])


def export_saved_model(folder: Path, stem: str, options: SourceOptions) -> Origin:
    """Export one signature of a SavedModel."""
    with framework_call(f"TensorFlow cannot read {folder}"):
        import tensorflow as tf

        loaded = tf.saved_model.load(str(folder))
    signature = _chosen_signature(list(loaded.signatures), options.signature, folder)
    function = loaded.signatures[signature]
    specs = _fixed_specs(function.structured_input_signature[1], options)

    def call(feeds: Mapping[str, Any]) -> Any:
        # The function does not keep the variables of `loaded` alive by itself.
        return loaded.signatures[signature](**feeds)

    scratch = _scratch()
    saved = Path(scratch.name, "saved")
    with framework_call(f"TensorFlow cannot export {folder}"):
        tf.saved_model.save(loaded, str(saved), {signature: tf.function(call).get_concrete_function(specs)})
    file = _converted(saved, signature, scratch, folder)
    original = Original(f"TensorFlow {tf.__version__}", _on_arrays(call, specs))
    return Origin(file, str(folder), stem, files_to_export(folder), original, scratch=[scratch])


def _scratch() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="armconv-")


def _with_keras_extension(path: Path, scratch: TemporaryDirectory[str]) -> Path:
    """Keras goes by a file's extension, in lower case."""
    if path.is_dir():
        return path
    link = Path(scratch.name, "model.keras" if zipfile.is_zipfile(path) else "model.h5")
    link.symlink_to(path.resolve())
    return link


def _chosen_signature(signatures: Sequence[str], named: str | None, folder: Path) -> str:
    require(signatures, f"{folder} has no signature. Save it with one, as in tf.saved_model.save(..., signatures=...)")
    if named is not None:
        check_name(named, signatures, "signature")
        return named
    if len(signatures) > 1 and _DEFAULT_SIGNATURE not in signatures:
        raise UsageError(f"{folder} has the signatures {quoted(signatures)}; choose one with --signature")
    return _DEFAULT_SIGNATURE if _DEFAULT_SIGNATURE in signatures else signatures[0]


def _fixed_specs(declared: Mapping[str, Any], options: SourceOptions) -> dict[str, Any]:
    """The inputs with every size known. With an open one, the converter leaves recurrent layers as tensor lists."""
    import tensorflow as tf

    specs = {}
    for name, spec in declared.items():
        given = options.input_shapes.get(name) or (options.input_shapes.get("") if len(declared) == 1 else None)
        specs[name] = tf.TensorSpec(given or _with_batch_of_one(name, spec.shape), spec.dtype, name)
    return specs


def _with_batch_of_one(name: str, shape: Any) -> Shape:
    if shape.rank is None or None in shape.as_list()[1:]:
        raise UsageError(f"the input {name!r} has the open shape {shape}. Fix it with --input-shape {name}=SIZES")
    return tuple(1 if size is None else size for size in shape.as_list())


def _converted(saved: Path, signature: str, scratch: TemporaryDirectory[str], source: Path) -> Path:
    import tensorflow as tf

    with framework_call(f"TensorFlow cannot convert {source} to TFLite"):
        converter = tf.lite.TFLiteConverter.from_saved_model(str(saved), signature_keys=[signature])
        # The parser then names each operator that TFLite lacks, with the ways round it.
        converter.allow_custom_ops = True
        data = converter.convert()
    file = Path(scratch.name, "model.tflite")
    write_file(file, data)
    return file


def _on_arrays(
    call: Callable[[Mapping[str, Any]], Mapping[str, Any]], specs: Mapping[str, Any]
) -> Callable[[Mapping[str, Array]], dict[str, Array]]:
    """The function for NumPy's arrays. An input that the file lacks, as no output needs it, is zero."""
    import tensorflow as tf

    def run(feeds: Mapping[str, Array]) -> dict[str, Array]:
        tensors = {
            name: tf.cast(tf.reshape(feeds[name], spec.shape), spec.dtype)
            if name in feeds
            else tf.zeros(spec.shape, spec.dtype)
            for name, spec in specs.items()
        }
        return {name: np.asarray(result) for name, result in call(tensors).items()}

    return run
