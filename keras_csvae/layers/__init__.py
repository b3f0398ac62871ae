"""Keras layers for ensembles. Tensors are [members, rows, features]."""
