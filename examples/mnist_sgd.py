"""Softmax on MNIST by minibatch SGD, the classic first model, and then by the default solver.

    python examples/mnist_sgd.py FOLDER

FOLDER holds MNIST's four IDX files, by LeCun, Cortes and Burges. They are at
https://storage.googleapis.com/cvdf-datasets/mnist/, as train-images-idx3-ubyte.gz,
train-labels-idx1-ubyte.gz, and the same two with t10k for train.
"""

import sys
from functools import partial
from timeit import timeit

import optax

import jaxlogreg as jl

if len(sys.argv) != 2:
    sys.exit(__doc__)
X, y = jl.datasets.load_idx(sys.argv[1], "train")
X, y = X[5000:], y[5000:]  # The recipe sets the first 5,000 aside.
X_test, y_test = jl.datasets.load_idx(sys.argv[1], "test")


def test_accuracy(params):
    return jl.metrics.accuracy(y_test, jl.predict(params, X_test))


sgd = jl.Optax(optax.sgd(0.01), batch_size=100)
train = partial(jl.fit, X, y, solver=sgd, max_steps=25, tol=0, monitor=test_accuracy)
recipe = train()
print("epoch  mean batch cost  test accuracy")
for epoch in range(1, 26):
    cost, accuracy = recipe.history.batch_loss[epoch], recipe.history.monitor[epoch]
    print(f"{epoch:5}  {cost:15.3f}  {accuracy:13.4f}")

# A faint penalty, since some pixels are lit for one digit only and would have no optimum.
best = jl.fit(X, y, l2=1 / len(y))
print(f"\nThe default solver: {best}\nIts test accuracy is {test_accuracy(best.params):.4f}.")

steps = int((best.history.objective > recipe.objective).sum())
slow = timeit(train, number=1)
fast = timeit(lambda: jl.fit(X, y, l2=1 / len(y), max_steps=steps, tol=0), number=1)
print(f"It passes SGD's last cost at step {steps}: {fast:.2f} s against {slow:.2f} s.")
