"""Statuses on seeded awkward problems, against float64 NumPy and a linear program.

`python -m tests.promises` prints the tally. tests/solvers/test_promises.py asserts on a fifth.
"""

import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context

import jax
import numpy as np
from scipy import sparse
from scipy.optimize import linprog

import jaxlogreg as jl
from tests.reference import LINE_SEARCHED, TOL, Reference, lasso_gap, make_data

FAMILIES = ["binary", "softmax", "multilabel", "gaussian"]
TRAITS = ["correlated", "heavy", "rare", "dummies", "copy", "scaled", "shifted", "weighted"]
SOLVERS = LINE_SEARCHED | {"FISTA": jl.FISTA()}
PER_SETTING = 40
# A setting is one compilation: the solver, whether there is an L1 penalty, and the shape.
_EVERY_FAMILY = [("Auto", False, (60, 6)), ("Auto", True, (60, 6)), ("Auto", False, (3000, 70))]
# Large enough for a proof to choose its rows.
_UNPENALISED = 10_000, 40
_IN_TURN = [
    *((name, False, (60, 6)) for name in LINE_SEARCHED if name != "Auto"),
    ("FISTA", True, (60, 6)),
    ("Auto", False, (40, 400)),
    ("Auto", True, (40, 400)),
]
SETTINGS = [
    *product(_EVERY_FAMILY, FAMILIES, TOL),
    *(
        (how, family, dtype)
        for (i, how), (j, dtype) in product(enumerate(_IN_TURN), enumerate(TOL))
        for family in FAMILIES[(i + j) % 2 :: 2]
    ),
    *product([("Auto", False, _UNPENALISED)], FAMILIES[:3], TOL),
]


def awkward_data(rng, shape, family):
    (n, d), traits = shape, [trait for trait in TRAITS if rng.random() < 0.35]
    correlation = 0.99 if "correlated" in traits else 0.3
    X, y = make_data(n, d, family, seed=rng.integers(2**31), correlation=correlation)
    if family != "gaussian":
        y[:3] = np.eye(3) if family == "multilabel" else np.arange(3) % (2 + (family == "softmax"))
    if "heavy" in traits:
        X[:, 0] = rng.standard_cauchy(n)
    if "rare" in traits:
        X[:, 1] = rng.permutation(n) < rng.integers(1, 6)
    if "dummies" in traits:
        X[:, 2:4] = rng.choice(3, (n, 1), p=[0.05, 0.45, 0.5]) == [1, 2]
    if "shifted" in traits:
        X[:, 4] += 50
    if "copy" in traits:
        X[:, 5] = 2 * X[:, 4]
    # Powers of two, from 1e-8 to 1e8, scale a problem exactly.
    scale = 2.0 ** rng.integers(-27, 28, d) if "scaled" in traits else np.ones(d)
    return X, y, scale, rng.exponential(size=n) if "weighted" in traits else None


def is_separable(reference):
    """A linear program: the most that all margins can rise while none falls."""
    X, y = reference.X / abs(reference.X).max(1, keepdims=True), reference.y
    if reference.family == "softmax":
        rows = [(X[:, :, None] * (y - unit)[:, None]).reshape(len(X), -1) for unit in np.eye(3)]
        systems = [np.vstack(rows)]
    else:
        systems = [X * signs[:, None] for signs in (2 * y - 1).T]
    return any(_least_imbalance(margins) > 1e-5 for margins in systems)


def _least_imbalance(margins):
    """That program's dual, which is far quicker: the least |λ·margins| with every λ at least 1."""
    n, d = margins.shape
    equations = sparse.hstack(
        [sparse.csr_array(margins.T), sparse.eye_array(d), -sparse.eye_array(d)]
    )
    costs = np.r_[np.zeros(n), np.ones(2 * d)]
    return linprog(costs, A_eq=equations, b_eq=-margins.sum(0), options={"presolve": False}).fun


def verdict(setting, seed):
    """What came of one problem. It starts with FAULT if that breaks a promise."""
    (name, has_l1, shape), family, dtype = setting
    rng = np.random.default_rng([seed, SETTINGS.index(setting)])
    X, y, scale, weights = awkward_data(rng, shape, family)
    X = X.astype(dtype)
    is_small = shape == (60, 6)
    l1 = rng.choice([1e-3, 0.05]) * has_l1
    l2 = rng.choice([0, 1e-4, 1] if is_small or family == "gaussian" else [1e-6, 1e-3, 1])
    l2 = max(l2, 1e-6) if shape[0] < shape[1] else l2 * (shape != _UNPENALISED)
    options = {"l1": l1 * scale, "l2": l2 * scale**2, "family": family, "sample_weight": weights}
    with warnings.catch_warnings(action="ignore", category=jl.ConvergenceWarning):
        result = jl.fit(X * scale.astype(dtype), y, solver=SOLVERS[name], **options)
    if not np.isfinite(result.params.weights).all():
        return "FAULT: not finite"
    reference = Reference(X, y, family, l2, weights)
    if l1 == l2 == 0 and family != "gaussian" and is_separable(reference):
        return "separated" if result.status == jl.Status.SEPARATED else "FAULT: separation missed"
    if result.status == jl.Status.SEPARATED:
        return "FAULT: wrongly separated"
    if not result.converged:
        return f"FAULT: Auto {result.status}" if name == "Auto" else "another solver gave up"
    params = jl.Params((result.params.weights.T * scale).T, result.params.bias)
    gap = lasso_gap(reference, l1, params) if has_l1 else reference.gap(params)
    if gap > 10 * TOL[dtype]:  # An objective near 0 is not what the gap is relative to.
        null = Reference(0 * X[:, :1], y, family, 1.0, weights)
        floor = np.finfo(dtype).eps ** 0.5 * null.value(null.optimum())
        gap *= min(1, result.objective / floor)
    return "converged" if gap <= 10 * TOL[dtype] else "FAULT: gap over 10·tol"


def verdicts(setting):
    found = [verdict(setting, seed) for seed in range(PER_SETTING)]
    jax.clear_caches()
    return found


if __name__ == "__main__":
    tally = Counter()
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for setting, found in zip(SETTINGS, pool.map(verdicts, SETTINGS), strict=True):
            tally.update(found)
            if faults := {seed: text for seed, text in enumerate(found) if "FAULT" in text}:
                print(SETTINGS.index(setting), setting, faults, flush=True)
    print(tally.total(), "problems:", dict(tally))
