"""Who survived the Titanic: SGD on raw columns wanders, and the default solver does not.

    python examples/titanic_sgd.py train.csv

The file is at https://www.kaggle.com/c/titanic/data.
"""

import csv
import sys
from functools import partial
from timeit import timeit

import optax
import pandas as pd

import jaxlogreg as jl

if len(sys.argv) != 2:
    sys.exit(__doc__)
try:
    table = pd.read_csv(sys.argv[1], sep=None, engine="python", encoding="utf-8-sig")
    table = table.rename(columns=lambda name: name.strip().title()).dropna(how="all")
    table = table.astype({"Survived": int, "Pclass": int, "Age": float})
    table["Sex"] = table["Sex"].str.strip().str.lower()
except (OSError, ValueError, KeyError, csv.Error) as error:
    sys.exit(f"Expected a table with Survived, Pclass, Sex and Age in its first line: {error}")
if unknown := set(table["Sex"]) - {"female", "male"}:
    sys.exit(f"Sex must be female or male, not {unknown}.")
# As in the recipe: all three classes, though they add up to the bias, and 0 for a missing age.
X = pd.get_dummies(table["Pclass"], prefix="class")
X = X.assign(female=table["Sex"] == "female", age=table["Age"].fillna(0))
y = table["Survived"]

# 111 epochs of 9 batches are the recipe's 1,000 steps.
sgd = jl.Optax(optax.sgd(0.01), batch_size=100)
train = partial(jl.fit, X, y, solver=sgd, max_steps=111, tol=0)
recipe, best = train(), jl.fit(X, y)

losses = recipe.history.objective[1:]
print(f"SGD's loss wanders between {losses.min():.2f} and {losses.max():.2f}: age is not scaled.")
print(f"Its accuracy is {jl.metrics.accuracy(y, jl.predict(recipe.params, X)):.3f}.")

slow, fast = timeit(train, number=10) / 10, timeit(lambda: jl.fit(X, y), number=10) / 10
print(f"\nThe default solver, in {fast * 1e3:.1f} ms against {slow * 1e3:.1f} ms: {best}\n")
report = jl.metrics.report(best, X, y)
print(report)
