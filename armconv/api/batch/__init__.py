"""Converts many models, each in a worker process. `running.convert_all` is the way in."""
