"""New rows of a rare class, alone and inside an imbalanced-learn pipeline."""

from imblearn.pipeline import make_pipeline
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

from keras_csvae import CSVAE, CSVAESampler

X, y = load_wine(return_X_y=True, as_frame=True)

model = CSVAE(seed=0)
model.fit(X, y, verbose=0)
print(model.generate(label=2, n=5, seed=0))

# In a pipeline the sampler sees only each fold's training rows.
pipeline = make_pipeline(CSVAESampler(random_state=0), RandomForestClassifier(random_state=0))
print(cross_val_score(pipeline, X, y, cv=3, scoring="balanced_accuracy"))
