"""Tables, costs, decisions and files: all of keras-csvae that needs no Keras.

Nothing is imported here, so that the command's help does not wait for pandas.
"""
