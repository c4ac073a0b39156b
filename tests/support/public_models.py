"""The public models, for the tests that take them. They are no part of a clone, so those tests skip without them."""

import pytest

from benchmarks.public_models import MODELS


def public_model(name):
    model = MODELS[name]
    if not all(path.exists() for path in model.paths):
        pytest.skip("needs the public models: python -m benchmarks.public_models")
    return model


def public_file(name):
    """The file to convert."""
    return public_model(name).paths[0]
