"""A straight line through 17 points by SGD, one point at a time, and by the default solver."""

from functools import partial
from timeit import timeit

import numpy as np
import optax

import jaxlogreg as jl

x = "3.3 4.4 5.5 6.71 6.93 4.168 9.779 6.182 7.59 2.167 7.042 10.791 5.313 7.997 5.654 9.27 3.1"
y = "1.7 2.76 2.09 3.19 1.694 1.573 3.366 2.596 2.53 1.221 2.827 3.465 1.65 2.904 2.42 2.94 1.3"
X, y = np.array(x.split(), float)[:, None], np.array(y.split(), float)

sgd = jl.Optax(optax.sgd(0.01 / 17), batch_size=1, shuffle=False)
fits = {
    "SGD": partial(jl.fit, X, y, family="gaussian", solver=sgd, max_steps=1000, tol=0),
    "The default solver": partial(jl.fit, X, y, family="gaussian"),
}
results = {name: fit() for name, fit in fits.items()}
for name, result in results.items():
    print(
        f"{name}: y = {result.params.weights[0]:.3f}·x + {result.params.bias:.3f}, with half the "
        f"mean squared error at {result.objective:.4f}. {result.status} after {result.steps} steps "
        f"and {timeit(fits[name], number=10) * 100:.2f} ms."
    )
