"""The model that needs no key: weights from a hub or a file, served by llama.cpp in a process of its own."""

from codecot.models.local.engine import Engine, start_engine
from codecot.models.local.weights import LocalModel, resolve_local

__all__ = ["Engine", "LocalModel", "resolve_local", "start_engine"]
