"""MLflow models that take raw tables, and load with neither this package nor TensorFlow."""

from keras_csvae.mlflow.flavor import load_model, log_model, save_model

__all__ = ["load_model", "log_model", "save_model"]
