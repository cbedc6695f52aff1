"""Plain gradient descent on 400 × 784 noise with random labels, checked against scikit-learn."""

from functools import partial
from timeit import timeit

import jax
import numpy as np
from sklearn.linear_model import LogisticRegression

import jaxlogreg as jl

rng = np.random.default_rng(0)
X, y = rng.standard_normal((400, 784)), rng.integers(2, size=400)
l2 = 0.02  # The recipe's 0.01·Σw² is l2/2·Σw².

start = jl.init_params(784, key=jax.random.key(0))
descent = jl.GradientDescent(learning_rate=0.1)
train = partial(jl.fit, X, y, l2=l2, solver=descent, init=start, max_steps=10_000, tol=0)
recipe, best = train(), jl.fit(X, y, l2=l2)

# scikit-learn sums the losses, and its default penalty is ½·Σw².
theirs = LogisticRegression(tol=1e-10).fit(X, y, sample_weight=np.full(400, 1 / (400 * l2)))
agreement = jl.metrics.accuracy(theirs.predict(X), jl.predict(recipe.params, X))
print(f"Gradient descent: {recipe}")
print(f"It agrees with scikit-learn on {agreement:.0%} of the training rows.")

slow, fast = timeit(train, number=1), timeit(lambda: jl.fit(X, y, l2=l2), number=1)
print(f"\nThe default solver, in {fast * 1e3:.0f} ms against {slow * 1e3:.0f} ms: {best}")
