"""Running tasks wherever joblib is set to run them: here, in other processes, or on a cluster."""

from csvae_core.tasks.workers import Workers

__all__ = ["Workers"]
