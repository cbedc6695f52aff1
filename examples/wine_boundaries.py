"""Three independent sigmoids on two columns of the wine data: straight, then curved boundaries.

python examples/wine_boundaries.py [wine.png]
"""

import sys
from functools import partial
from timeit import timeit

import matplotlib.pyplot as plt
import optax
from sklearn.datasets import load_wine

import jaxlogreg as jl

wine = load_wine(as_frame=True)
X, y = wine.data[["alcohol", "flavanoids"]], wine.target
X_train, X_test, y_train, y_test = jl.datasets.train_test_split(X, y, test_size=0.25)
moments = jl.features.moments(X_train)
adam = jl.Optax(optax.adam(1e-3))


def columns(X, degree):
    return jl.features.polynomial(jl.features.standardize(X, moments), degree)


figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
reports = {}
for ax, degree in zip(axes, (1, 2), strict=True):
    # With one label a row, the multilabel family is one class against the rest.
    fit = partial(jl.fit, columns(X_train, degree), y_train, family="multilabel")
    fits = {
        "Adam": partial(fit, solver=adam, max_steps=30_000, tol=0),
        "default": partial(fit, l2=1e-4),  # A curve may enclose a class, which leaves no optimum.
    }
    for name, train in fits.items():
        result = train()
        report = reports[degree, name] = jl.metrics.report(result, columns(X_test, degree), y_test)
        print(
            f"Degree {degree}, {name:7}: test accuracy {report.accuracy:.3f}, macro precision "
            f"{report.macro.precision:.3f} and recall {report.macro.recall:.3f}, "
            f"after {result.steps:,} steps and {timeit(train, number=1) * 1e3:.1f} ms"
        )
    jl.plot.decision_boundary(result, X, y, transform=partial(columns, degree=degree), ax=ax)
    ax.set_title(f"Degree {degree}")
path = sys.argv[1] if len(sys.argv) > 1 else "wine.png"
figure.savefig(path, dpi=110)
print(f"Saved {path}")
