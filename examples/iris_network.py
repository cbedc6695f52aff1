"""`jl.loss` as the softmax head of your own network, trained on iris with optax."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import optax
from sklearn.datasets import load_iris

import jaxlogreg as jl

X, y = load_iris(return_X_y=True)
X = jl.features.standardize(X)

keys = jax.random.split(jax.random.key(0), 4)
layers = [
    (jax.nn.initializers.he_normal()(key, shape), jnp.zeros((1, shape[1])))
    for key, shape in zip(keys[:3], pairwise([4, 10, 20, 10]), strict=True)
]
# Params is a pytree, so it can be one part of a larger model.
network = {"layers": layers, "head": jl.init_params(10, num_classes=3, key=keys[3])}
optimizer = optax.adagrad(0.1)


def hidden(network, X):
    for weights, bias in network["layers"]:
        X = jax.nn.relu(X @ weights + bias)
    return X


def loss(network):
    return jl.loss(network["head"], hidden(network, X), y)


@jax.jit
def step(network, state):
    updates, state = optimizer.update(jax.grad(loss)(network), state)
    return optax.apply_updates(network, updates), state


state = optimizer.init(network)
for _ in range(1000):
    network, state = step(network, state)
accuracy = jl.metrics.accuracy(y, jl.predict(network["head"], hidden(network, X)))
print(f"The network's training accuracy after 1,000 steps is {accuracy:.3f}.")

linear = jl.fit(X, y, l2=1e-4)
linear_accuracy = jl.metrics.accuracy(y, jl.predict(linear.params, X))
print(f"With no hidden layers, fit reaches {linear_accuracy:.3f} in {linear.steps} steps.")
