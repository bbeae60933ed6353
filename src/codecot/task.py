"""A programming task as the model may see it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """What is asked, and nothing about how it is graded: hidden tests and canonical solutions live in `Problem`.

    `prompt` is Python source: a stub of `entry_point` with what it needs, or only a docstring that states the task.
    """

    task_id: str
    prompt: str
    entry_point: str
