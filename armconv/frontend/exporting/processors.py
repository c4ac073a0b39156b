"""The tokenizer and the preprocessing of pictures that Transformers saves beside a model."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from armconv.base.errors import UsageError
from armconv.frontend.exporting.calling import framework_call, require_extra
from armconv.ir.graph import Array

_PICTURE_SETTINGS = "preprocessor_config.json"


class HubProcessors:
    """Those of a repository on the hub, or of a folder. Each is loaded when it is first needed.

    `settings` are the revision and the subfolder. Without `scales_pictures`, only the tokenizer counts.
    """

    def __init__(self, repository: str, settings: Mapping[str, str], scales_pictures: bool = True) -> None:
        self.repository = repository
        self.settings = settings
        self._scales_pictures = scales_pictures

    def load(self, loader: Any, **keywords: Any) -> Any:
        """Call `from_pretrained` of one of Transformers' classes. No code of the repository's is ever run."""
        return loader.from_pretrained(self.repository, trust_remote_code=False, **self.settings, **keywords)

    def path_of(self, name: str) -> str | None:
        """Where this file is on the disk, once downloaded, or None if the repository lacks it."""
        from transformers.utils import cached_file

        path: str | None = cached_file(
            self.repository, name, _raise_exceptions_for_missing_entries=False, **self.settings
        )
        return path

    @functools.cached_property
    def picture_processor(self) -> Any:
        """Transformers' image processor, or None."""
        require_extra("hub", f"reading how {self.repository} prepares pictures", ["transformers"])
        with framework_call(f"cannot read how {self.repository} prepares pictures", "Pass --mean and --std."):
            from transformers import AutoImageProcessor

            return self.load(AutoImageProcessor) if self.path_of(_PICTURE_SETTINGS) else None

    @functools.cached_property
    def tokenizer(self) -> Any:
        """Transformers' tokenizer, or None."""
        require_extra("hub", f"tokenizing text for {self.repository}", ["transformers"])
        with framework_call(f"cannot read the tokenizer of {self.repository}"):
            from transformers import AutoTokenizer

            has_any = any(map(self.path_of, ("tokenizer_config.json", "tokenizer.json")))
            return self.load(AutoTokenizer) if has_any else None

    def picture_scaling(self) -> tuple[tuple[float, ...], tuple[float, ...], bool] | None:
        """The values of --mean, --std and --bgr, if the model states them."""
        processor = self.picture_processor if self._scales_pictures else None
        if processor is None:
            return None
        # Black and white go through the processor itself, as each has its own settings for the same two steps.
        black, white = (self._channels_of(level) for level in (0, 255))
        red = self._channels_of((255, 0, 0))
        std = 255 / (white - black)
        mean = -black * std
        is_bgr = len(red) == 3 and bool(np.isclose(red[2], white[2]))
        return _rounded(mean), _rounded(std), is_bgr

    def pictures_of(self, colour: int | tuple[int, int, int], size: int = 224) -> Array:
        """The batch that the processor makes of one square picture of this colour."""
        with framework_call(f"cannot prepare a picture for {self.repository}", "Pass --mean and --std."):
            picture = np.full((size, size, 3), colour, np.uint8)
            return np.asarray(self.picture_processor(picture, return_tensors="np")["pixel_values"], np.float64)

    def _channels_of(self, colour: int | tuple[int, int, int]) -> Array:
        """Read in the middle, since a processor may pad."""
        pictures = self.pictures_of(colour)
        *_, channels, height, width = pictures.shape
        return pictures.reshape(-1, channels, height, width)[0, :, height // 2, width // 2]

    def tokenize(self, text: str, length: int | None = None) -> Mapping[str, Array]:
        """The model's inputs for a text, by name: cut or padded to this many tokens, or else all of them."""
        tokenizer = self.tokenizer
        if tokenizer is None:
            raise UsageError(f"a sample is text, but {self.repository} has no tokenizer; give the ids of its tokens")
        with framework_call(f"the tokenizer of {self.repository} fails"):
            if length is None:
                return {name: np.asarray(values) for name, values in tokenizer(text).items()}
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
            encoded = tokenizer(text, max_length=length, padding="max_length", truncation=True)
            return {name: np.asarray(values) for name, values in encoded.items()}


def _rounded(numbers: Array) -> tuple[float, ...]:
    """Without the noise of the processor's float32."""
    return tuple(float(f"{number:.6g}") + 0.0 for number in numbers.round(4))
