"""Opens models, and gives each command the view of one that it needs.

Every command opens its model with `opening.open_source`, and then takes one of three views of it:

- `parsing.parse`: the graph as parsed, before any rewrite. `load`, `run` and `verify` use it, since it means exactly
  what the source does. `convert`, `save` and `quantize` pass it on to the compiler.
- `contents.read_contents`: the file that `convert` would write, read back. `inspect` and `profile` use it.
- `contents.legalized`: the same layers before they are written, when each still knows its source operator.
  `check` uses it.

For a .armnn file, all three are the file as it is.
"""
