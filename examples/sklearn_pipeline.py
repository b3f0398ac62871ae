"""A scikit-learn pipeline that finds the eights among handwritten digits, and its report."""

from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

from keras_csvae import CSVAEClassifier, cross_validate

X, digits = load_digits(return_X_y=True)
costs = {True: {False: 5}, False: {True: 1}}
pipeline = make_pipeline(PCA(20), CSVAEClassifier(costs, epochs=15, random_state=0))

report = cross_validate(pipeline, X, digits == 8, costs=costs, cv=3)
print(report)
print("Finding 99% of the eights:", report.floor(True, recall=0.99))
report.to_html("eights.html")
