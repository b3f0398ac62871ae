"""The commands that need a model. `csvae_core.command` parses arguments and reports errors."""

from keras_csvae.engine.backend import accelerator_bytes

accelerator_bytes()  # Looking for a GPU makes notices, which are hidden while this is imported.
