"""Race Newton against first-order methods on the Wisconsin breast cancer data.

python examples/compare_solvers.py [convergence.png]
"""

import sys

import matplotlib.pyplot as plt
import optax
from sklearn.datasets import load_breast_cancer

import jaxlogreg as jl

X, y = load_breast_cancer(return_X_y=True)
solvers = {
    "Newton": jl.Newton(),
    "Newton-CG": jl.NewtonCG(),
    "BFGS": jl.BFGS(),
    "L-BFGS": jl.LBFGS(),
    "Gradient descent": jl.GradientDescent(),
    "Adam": jl.Optax(optax.adam(0.03)),
}
race = jl.compare(X, y, solvers, l2=1 / len(y), standardize=True)
print(race)

figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), sharey=True, layout="constrained")
for ax, x in zip(axes, ("steps", "passes", "seconds"), strict=True):
    jl.plot.convergence(race, x, ax).label_outer()
for ax in axes[:-1]:
    ax.get_legend().remove()
axes[-1].get_legend().set(loc="upper left", bbox_to_anchor=(1, 1))
path = sys.argv[1] if len(sys.argv) > 1 else "convergence.png"
figure.savefig(path, dpi=110)
print(f"Saved {path}")
