"""The Keras models, and the layers, losses and metrics they are made of."""
