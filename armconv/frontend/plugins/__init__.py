"""Custom operators: what `armconv.plugins` offers, and the loading of plugin files."""
