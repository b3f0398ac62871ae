"""A Keras user's path: compile, fit with callbacks, evaluate, save, load and export."""

import keras
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from keras_csvae import CSVAE, CostMatrix

data = load_breast_cancer(as_frame=True)
x, y = data.data, data.target_names[data.target]
x_train, x_test, y_train, y_test = train_test_split(x, y, stratify=y, random_state=0)

model = CSVAE(CostMatrix({"malignant": {"benign": 10}, "benign": {"malignant": 1}}), seed=0)
model.compile()
stop = keras.callbacks.EarlyStopping("val_cost", patience=10)
model.fit(x_train, y_train, validation_split=0.2, callbacks=[stop], verbose=0)
print(model.evaluate(x_test, y_test, return_dict=True, verbose=0))

model.save("tumours.keras")
loaded = keras.saving.load_model("tumours.keras")
print(loaded.classes, loaded.predict(x_test[:3]), loaded.decide(x_test[:3]), sep="\n")
loaded.export("tumours.onnx", format="onnx")
