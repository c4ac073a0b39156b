"""Imports the frameworks that export models, and makes tiny models of Transformers."""

import importlib
import importlib.util

from tests.support.engines import need

WORDS = ["the", "a", "cat", "dog", "sits", "runs", "on", "under", "mat", "tree"]
VOCABULARY = ["[PAD]", "[UNK]", *WORDS]


def framework(name):
    need(importlib.util.find_spec(name), f"{name} is not installed")
    return importlib.import_module(name)


def saved(model, folder, with_tokenizer=False):
    model.eval().save_pretrained(folder)
    if with_tokenizer:
        tokenizers = framework("tokenizers")
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({x: i for i, x in enumerate(VOCABULARY)}, "[UNK]"))
        words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        tokenizer = framework("transformers").TokenizersBackend(tokenizer_object=words, pad_token="[PAD]")
        tokenizer.save_pretrained(folder)
    return model


def pretrained(name, config, **settings):
    """A model of this class with seeded weights, large enough for its outputs to depend on its inputs."""
    transformers = framework("transformers")
    framework("torch").manual_seed(0)
    return getattr(transformers, name)(getattr(transformers, config)(**{"initializer_range": 0.3} | settings)).eval()


def cached_repository(cache, name):
    """Make a repository in a cache of the hub, with the revisions main and v2, and return the folder for its files."""
    commit = "0" * 40
    repository = cache / f"models--{name.replace('/', '--')}"
    (repository / "refs").mkdir(parents=True)
    for revision in ("main", "v2"):
        (repository / "refs" / revision).write_text(commit)
    (repository / "snapshots" / commit).mkdir(parents=True)
    return repository / "snapshots" / commit
