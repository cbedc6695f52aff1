"""Independent answers in plain NumPy float64, and data to ask them about."""

from copy import copy

import numpy as np
import optax
from scipy.linalg import block_diag
from scipy.optimize import Bounds, minimize
from scipy.special import expit, logsumexp, softmax

import jaxlogreg as jl

LINE_SEARCHED = {
    "Auto": jl.Auto(),
    "Newton": jl.Newton(),
    "NewtonCG": jl.NewtonCG(),
    "BFGS": jl.BFGS(),
    "LBFGS": jl.LBFGS(),
    "GradientDescent": jl.GradientDescent(),
}
FIXED_RATE = {
    "GradientDescent(rate)": jl.GradientDescent(0.5),
    "Adam": jl.Optax(optax.adam(0.03)),
}
SOLVERS = LINE_SEARCHED | FIXED_RATE
TOL = {np.float32: 1e-5, np.float64: 1e-10}


def make_data(n, d, family="binary", width=3, seed=0, correlation=0.5):
    """Correlated normal columns, and targets drawn from the model."""
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(n, d))
    X += np.sqrt(correlation) * rng.normal(size=(n, 1))
    z = X @ rng.normal(size=(d, width)) / np.sqrt(d) * 1.5 - 0.3
    if family == "softmax":
        return X, (z + rng.gumbel(size=z.shape)).argmax(1)
    if family == "gaussian":
        return X, z[:, 0] + rng.normal(size=n)
    labels = (rng.random(z.shape) < expit(z)).astype(int)
    return X, labels if family == "multilabel" else labels[:, 0]


class Reference:
    """The objective, with coefficients as a (d + 1, K) matrix whose last row is the bias."""

    def __init__(self, X, y, family="binary", l2=0.0, weight=None, offset=0.0, fit_intercept=True):
        X, y = np.asarray(X, float), np.asarray(y)
        n, d = X.shape
        if family == "softmax" and y.ndim == 1:
            y = y[:, None] == np.unique(y)
        self.y = y.reshape(n, -1).astype(float)
        self.family = family
        self.X = np.c_[X, np.full(n, float(fit_intercept))]
        self.l2 = np.r_[np.broadcast_to(l2, d), 0][:, None]
        weight = np.ones(n) if weight is None else np.asarray(weight, float)
        self.weight = weight[:, None] / weight.sum()
        self.offset = np.reshape(offset, (n, -1)) if np.ndim(offset) else offset
        self.shape = (d + 1, self.y.shape[1])

    def pack(self, params):
        return np.vstack([np.reshape(params.weights, (-1, self.shape[1])), params.bias]).astype(
            float
        )

    def value(self, theta):
        z, y = self.X @ theta + self.offset, self.y
        if self.family == "softmax":
            losses = y * (logsumexp(z, 1, keepdims=True) - z)
        elif self.family == "gaussian":
            losses = (z - y) ** 2 / 2
        else:
            losses = y * np.logaddexp(0, -z) + (1 - y) * np.logaddexp(0, z)
        return (self.weight * losses).sum() + (self.l2 * theta**2).sum() / 2

    def mean(self, theta):
        z = self.X @ theta + self.offset
        return {"softmax": softmax(z, 1), "gaussian": z}.get(self.family, expit(z))

    def gradient(self, theta):
        return self.X.T @ (self.weight * (self.mean(theta) - self.y)) + self.l2 * theta

    def hessian(self, theta):
        p, (size, width) = self.mean(theta), self.shape
        hessian = np.zeros((size, width, size, width))
        for k in range(width):
            for m in range(width) if self.family == "softmax" else [k]:
                h = 1 if self.family == "gaussian" else p[:, k] * ((k == m) - p[:, m])
                hessian[:, k, :, m] = (self.X.T * (self.weight[:, 0] * h)) @ self.X
            hessian[:, k, :, k] += np.diag(self.l2[:, 0])
        return hessian.reshape(size * width, -1)

    def optimum(self):
        theta, ridge = np.zeros(self.shape), self.l2[:-1]
        if len(ridge) > len(self.X) and ridge.min() == ridge.max() > 0:
            # One ridge keeps the weights in the span of the rows, where Newton is far quicker.
            basis = block_diag(np.linalg.svd(self.X[:, :-1], full_matrices=False).Vh.T, 1)
            narrow, size = copy(self), basis.shape[1]
            narrow.X, narrow.l2 = self.X @ basis, self.l2[-size:]
            narrow.shape = size, self.shape[1]
            return basis @ narrow.optimum()
        for _ in range(200):
            hessian, gradient = self.hessian(theta), self.gradient(theta).ravel()
            scale = 1 / np.sqrt(np.maximum(np.diag(hessian), 1e-100))
            inverse = np.linalg.pinv(scale[:, None] * hessian * scale, 1e-13, hermitian=True)
            step = (scale * (inverse @ (scale * gradient))).reshape(self.shape)
            value = self.value(theta)
            if gradient @ step.ravel() < 1e-16 * value:
                return theta - step
            while self.value(theta - step) > value * (1 + 1e-15):
                step /= 2
            theta = theta - step
        return theta

    def gap(self, params):
        value = self.value(self.pack(params))
        return (value - self.value(self.optimum())) / value


def lasso_optimum(reference, l1):
    """The least objective with this L1 penalty too, by L-BFGS-B on w = u - v with u, v ≥ 0."""
    scale = np.maximum(reference.X.std(0), 1e-300 + (np.ptp(reference.X, axis=0) == 0))[:, None]
    l1 = np.r_[np.broadcast_to(l1, reference.shape[0] - 1), 0][:, None]

    def objective(parts):
        up, down = parts.reshape(2, *reference.shape) / scale
        gradient = reference.gradient(up - down)
        slopes = np.array([l1 + gradient, l1 - gradient]) / scale
        return reference.value(up - down) + (l1 * (up + down)).sum(), slopes.ravel()

    start = np.zeros(2 * np.prod(reference.shape))
    options = {"ftol": 0, "gtol": 0, "maxiter": 20_000, "maxfun": 40_000, "maxcor": 40}
    return minimize(objective, start, jac=True, bounds=Bounds(0, np.inf), options=options).fun


def lasso_gap(reference, l1, params):
    theta = reference.pack(params)
    value = reference.value(theta) + (np.reshape(l1, (-1, 1)) * abs(theta[:-1])).sum()
    return 1 - lasso_optimum(reference, l1) / value


def violation(reference, l1, params):
    """The largest error in the lasso's optimality conditions, over l1."""
    theta = reference.pack(params)
    gradient, signs = reference.gradient(theta)[:-1] / l1, np.sign(theta[:-1])
    return np.where(signs == 0, abs(gradient) - 1, abs(gradient + signs)).max()
