"""What a network's outputs are for, and the figure that says how well a file does each such task."""

from armconv.accuracy.tasks.recognition import Task, output_tasks

__all__ = ["Task", "output_tasks"]
