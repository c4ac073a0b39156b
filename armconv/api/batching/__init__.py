"""Converts many models in worker processes. `planning.plan_batch` decides what, and `running.BatchRun` does it."""
