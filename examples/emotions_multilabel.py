"""Softmax when a row has exactly one class, and independent sigmoids when it may have several.

    python examples/emotions_multilabel.py emotions-train.arff emotions-test.arff

Each row is a piece of music, with any of six moods. The data is by Trohidis, Tsoumakas, Kalliris
and Vlahavas, and is among the Mulan data sets at https://mulan.sourceforge.net/datasets-mlc.html.
"""

import sys

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from scipy.io.arff import loadarff

import jaxlogreg as jl

if len(sys.argv) != 3:
    sys.exit(__doc__)


def read(path):
    with open(path, encoding="utf-8-sig") as file:
        table = structured_to_unstructured(loadarff(file)[0], float)
    return table[:, :-6], table[:, -6:].astype(int)


(X, moods), (X_test, moods_test) = map(read, sys.argv[1:])
settings = {"l2": 0.05, "standardize": True}
sigmoids = jl.fit(X, moods, family="multilabel", **settings).params
# Softmax has one unit of probability for a row, so the row's moods must share it.
softmax = jl.fit(X, moods / moods.sum(1, keepdims=True), family="softmax", **settings).params

print(f"A test piece has {moods_test.sum(1).mean():.2f} moods on average.\n")
print("model     moods expected  recall     F1  |  given one mood: log loss")
single = moods_test.sum(1) == 1
scores = {}
for name, params in {"sigmoids": sigmoids, "softmax": softmax}.items():
    p = jl.predict_proba(params, X_test)
    predicted = jl.predict(params, X_test)
    predicted = predicted if predicted.ndim == 2 else np.eye(6)[predicted]
    recall = jl.metrics.recall(moods_test, predicted, average="micro")
    f1 = jl.metrics.f_score(moods_test, predicted, average="micro")
    one_of_six = p[single] / p[single].sum(1, keepdims=True)
    loss = jl.metrics.log_loss(moods_test[single], one_of_six, family="softmax")
    scores[name] = {"f1": f1, "loss": loss}
    print(f"{name:8}  {p.sum(1).mean():14.2f}  {recall:6.3f}  {f1:5.3f}  |  {loss:24.3f}")

print("\nSigmoids find the several moods of a piece. Where there is known to be one, use softmax.")
