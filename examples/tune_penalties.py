"""Tune one L2 penalty per feature by gradient descent on a validation loss.

    python examples/tune_penalties.py

Only 5 of the 50 features matter. The derivative through `fit` finds which to shrink.
"""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxlogreg as jl

rng = np.random.default_rng(0)
X = rng.normal(size=(12_000, 50)).astype(np.float32)
y = rng.logistic(size=len(X)) < X[:, :5].sum(1)
train, validation, test = ((X[rows], y[rows]) for rows in np.split(np.arange(len(X)), [200, 1200]))


def loss_on(rows, log_l2):
    return jl.loss(jl.fit(*train, l2=jnp.exp(log_l2), history=False).params, *rows)


adam = optax.adam(0.2)


@jax.jit
def step(log_l2, state):
    updates, state = adam.update(jax.grad(loss_on, argnums=1)(validation, log_l2), state)
    return optax.apply_updates(log_l2, updates), state


grid = jnp.linspace(-8, 0, 17)
single = grid[jax.vmap(lambda log_l2: loss_on(validation, log_l2))(grid).argmin()]
log_l2 = jnp.full(50, float(single))
state = adam.init(log_l2)
for _ in range(30):
    log_l2, state = step(log_l2, state)

before, after = loss_on(test, single), loss_on(test, log_l2)
useful, useless = (np.median(np.exp(part)) for part in (log_l2[:5], log_l2[5:]))
print(f"Test loss with the best single penalty, {np.exp(single):.2g}: {before:.3f}")
print(f"Test loss with one for each feature: {after:.3f}")
print(f"The median penalty is {useful:.2g} on the useful features and {useless:.2g} on the rest.")
