"""Find flipped training labels by their influence on a clean validation set.

    python examples/flipped_labels.py

One gradient through `fit` tells, for every row at once, how much its weight harms the loss.
"""

import jax
import numpy as np
from sklearn.datasets import load_breast_cancer

import jaxlogreg as jl

X, X_clean, y, y_clean = jl.datasets.train_test_split(*load_breast_cancer(return_X_y=True))
flipped = np.random.default_rng(0).permutation(len(y)) < 40
y = y ^ flipped


def validation_loss(weights):
    result = jl.fit(X, y, l2=0.1, standardize=True, sample_weight=weights)
    return jl.loss(result.params, X_clean, y_clean)


weights = np.ones(len(y))
harm = jax.grad(validation_loss)(weights)
suspects = np.argsort(harm)[-40:]
before = validation_loss(weights)
weights[suspects] = 0
after = validation_loss(weights)

print(f"Of the 40 most harmful rows of {len(y)}, {flipped[suspects].sum()} had been flipped.")
print(f"Without them, the validation loss falls from {before:.3f} to {after:.3f}.")
