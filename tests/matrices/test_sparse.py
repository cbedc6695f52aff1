import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_svmlight_file

import jaxlogreg as jl
from jaxlogreg.fitting.narrowing import narrowed
from jaxlogreg.fitting.sparse_features import read_sparse
from jaxlogreg.matrices.dense import Dense
from tests.reference import LINE_SEARCHED, Reference, violation

RNG = np.random.default_rng(0)


def awkward(n, d, density=0.1):
    """With an empty row, a full row, an empty column, a constant one and a timestamp."""
    X = sparse.random_array((n, d), density=density, rng=0).toarray()
    X[1], X[2], X[:, 0], X[1:, 1], X[1:, 2] = 0, 1.5, 0, 3, 1.7e9 + np.arange(1, n) % 2
    X[0] = 0
    return X


def labels(X, count=2):
    logits = X @ RNG.normal(size=(X.shape[1], count))
    return (logits / logits.std() + RNG.gumbel(size=logits.shape)).argmax(1)


@pytest.mark.parametrize(("n", "chosen"), [(40, None), (9000, None), (9000, np.r_[0:9000:2, 2, 2])])
def test_operations_match_the_dense_ones(x64, n, chosen):
    X = awkward(n, 70)
    matrix = jax.device_put(jl.sparse(sparse.csr_array(X)))
    if chosen is not None:
        X, matrix = X[chosen], matrix._view(chosen)
    among = np.arange(len(X)) > 0
    r, w = (
        RNG.random((len(X), 2)) * among[:, None],
        RNG.normal(size=(70, 2)) * (X.max(0) < 9)[:, None],
    )
    center, rows, columns = X[among].mean(0), np.array([2, 0, 7, 2]), np.array([9, 1, 30])

    @jax.jit
    def everything(m):
        return (
            *(m.times(w), m.times(w[:, :1]), m.column_sums(r), m.column_squares(r, center)),
            *(m.row_squares(w[:, 0] ** 2, center), m.gram(r, center)),
            *(*m.constant_columns(among), m.take(rows).times(w), m.submatrix(rows, columns).values),
            m.take_columns(columns).column_sums(r),
        )

    for ours, expected in zip(everything(matrix), everything(Dense(X)), strict=True):
        assert_allclose(ours, expected, rtol=1e-9, atol=1e-8)


def test_every_format_and_fault_of_form_gives_the_dense_product():
    data, indices = np.int8([100, 3, 100, 0, 5]), np.int64([2, 0, 2, 1, 1])
    untidy = sparse.csr_array((data, indices, np.int64([0, 4, 4, 5])), (3, 4))
    params, expected = jl.Params(np.array([1.0, 10, 100, 7]), 0.5), [20_003.5, 0.5, 50.5]
    tidy = untidy.astype(float)
    forms = [untidy, untidy.tocoo(), sparse.csr_matrix(tidy)]
    for X in forms + [tidy.asformat(name) for name in ("csc", "lil", "dok", "bsr", "dia")]:
        assert_array_equal(jl.logits(params, X), expected)
        assert_array_equal(jax.jit(jl.logits)(params, jl.sparse(X)), expected)
    assert_array_equal(untidy.indices, [2, 0, 2, 1, 1])


def test_a_huge_matrix_with_only_its_last_cell_set():
    X = sparse.coo_array(([2.0], ([69_999], [69_999])), (70_000, 70_000))
    params = jl.Params(np.arange(70_000.0), 0.0)
    for logits in jl.logits(params, X), jl.logits(params, jl.sparse(X)):
        assert (np.flatnonzero(logits), logits[-1]) == (69_999, 139_998)


def test_long_rows_and_columns_do_not_blow_up_the_padding():
    X = sparse.lil_array((20_000, 20_000))
    X[0], X[:, 0] = 1, 1
    assert sum(leaf.nbytes for leaf in jax.tree.leaves(jl.sparse(X))) < 150 * 20_000


def test_single_rows_of_differing_lengths_share_compilations(compilations):
    predict, params = jax.jit(jl.predict_proba), jl.Params(np.full(5000, 1e-3), np.zeros(()))
    for length in range(1, 2000, 7):
        row = sparse.csr_array(np.arange(5000)[None] < length)
        expected = 1 / (1 + np.exp(-length / 1000))
        assert_allclose(
            [jl.predict_proba(params, row), predict(params, jl.sparse(row))], expected, 1e-5
        )
    assert len(compilations) <= 3


@pytest.mark.parametrize(
    "name", ["Auto", *(pytest.param(n, marks=pytest.mark.slow) for n in list(LINE_SEARCHED)[1:])]
)
@pytest.mark.slow
def test_solvers_with_standardize_and_a_bias(name):
    X = sparse.random_array((4000, 60), density=0.05, rng=0) * np.geomspace(0.01, 100, 60)
    y, variances = labels(X), X.toarray().var(0)
    assert isinstance(jl.make_problem(X, y).matrix, jl.Sparse)
    result = jl.fit(X, y, l2=0.01, standardize=True, solver=LINE_SEARCHED[name])
    assert result.converged
    assert Reference(X.toarray(), y, l2=0.01 * variances).gap(result.params) < 1e-9
    assert jl.objective(result.params, X, y, l2=0.01, standardize=True) == pytest.approx(
        result.objective
    )


def test_minibatches_take_the_same_steps_as_on_dense_rows():
    X = sparse.vstack([np.ones((1, 3000)), sparse.random_array((199, 3000), density=0.003, rng=0)])
    y, solver = labels(X, 3), jl.Optax(optax.sgd(0.5), batch_size=32)
    ours, dense = (jl.fit(A, y, solver=solver, tol=0, max_steps=2) for A in (X, X.toarray()))
    assert_allclose(ours.params.weights, dense.params.weights, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2, 3])
def test_wide_fits_never_form_a_dense_matrix(count):
    X = sparse.random_array((5000, 50_000), density=4e-4, rng=0, format="csr")
    y = labels(X, count)
    family = "binary" if count == 2 else "softmax"
    for penalty in {"l2": 1e-4}, {"l1": 8e-5}:
        result = jl.fit(X, y, **penalty)
        residuals = jl.predict_proba(result.params, X) - (y if count == 2 else np.eye(3)[y])
        gradient, weights = X.T @ residuals / 5000, result.params.weights
        assert (result.converged, result.params.family) == (True, family)
        if "l2" in penalty:
            assert_allclose(gradient, -1e-4 * weights, atol=1e-7)
        else:
            assert abs(gradient).max() < 8.001e-5
            assert_allclose(gradient[weights != 0], -8e-5 * np.sign(weights[weights != 0]), 1e-3)
    fit = jax.jit(lambda X: jl.fit(X, y, l2=1e-4, history=False))
    assert (
        fit.lower(jl.sparse(X)).compile().memory_analysis().temp_size_in_bytes < 5000 * 50_000 / 2
    )


@pytest.mark.slow
def test_columns_too_rare_to_beat_the_penalty_are_left_out_safely():
    common, rare = (
        sparse.random_array((2000, d), density=p, rng=0) for d, p in ((30, 0.1), (9000, 3e-4))
    )
    X, y, weights = sparse.hstack([rare, common]).tocsr(), labels(common), np.ones(2000)
    weights[rare.coords[0][0]] = 300  # Which makes its row's rare columns matter.
    features, _ = narrowed(read_sparse(X), np.full(9030, 2e-3), weights / weights.sum(), False)
    assert features.shape == (2000, 512)
    result = jl.fit(X, y, l1=2e-3, sample_weight=weights, tol=1e-13)
    gradient = (weights * (jl.predict_proba(result.params, X) - y)) @ X / weights.sum()
    assert abs(gradient).max() < 2.0001e-3
    assert min(result.selected) < 9000 <= max(result.selected)


@pytest.mark.parametrize("family", ["binary", "gaussian"])
def test_empty_columns_are_left_out_safely(family):
    X = sparse.random_array((100, 5000), density=8e-4, rng=0).tocsr()
    y, l2 = labels(X), np.linspace(1e-3, 1e-2, 5000)
    assert narrowed(read_sparse(X), None, None, False)[0].shape == (100, 512)
    params = jl.fit(X, y, l2=l2, family=family).params
    logits = X @ params.weights + params.bias
    residuals = (1 / (1 + np.exp(-logits)) if family == "binary" else logits) - y
    assert_allclose(residuals @ X / 100, -l2 * params.weights, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, ">f8", bool])
def test_columns_are_left_out_of_any_type_that_scipy_stores(dtype):
    X = sparse.random_array((100, 5000), density=8e-4, rng=0).tocsr()
    counts = np.diff(X.indptr)
    X.data = np.ones(X.nnz, dtype)
    narrow = narrowed(read_sparse(X), None, None, False)[0].source
    assert narrow.shape == (100, 512)
    assert_array_equal(narrow.sum(1), counts)


@pytest.mark.parametrize("count", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_columns_of_one_row_merge_and_change_nothing(count):
    X = sparse.random_array((120, 4000), density=5e-3, rng=0, data_sampler=RNG.standard_normal)
    X, y, weights = X.tocsr(), labels(X, count), RNG.integers(0, 3, 120)
    X.data[:3], before = [0, 1e-200, 30], X.indices.copy()
    features, _ = narrowed(read_sparse(X), None, None, True)
    assert features.shape == (120, 640)
    assert_allclose(
        (features.source @ features.source.T).toarray(), (X @ X.T).toarray(), atol=1e-12
    )
    result = jl.fit(X, y, l2=1e-3, sample_weight=weights)
    reference = Reference(X.toarray(), y, result.params.family, 1e-3, weights)
    assert_allclose(reference.gradient(reference.pack(result.params)), 0, atol=1e-6)
    assert_array_equal(X.indices, before)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["l1", "l2"])
def test_a_path_leaves_out_only_what_its_weakest_penalty_allows(name):
    X = sparse.random_array((120, 4000), density=2e-3, rng=0).tocsr()
    y, values = labels(X, 3), np.array([2e-2, 5e-3, 2e-3])
    path = jl.fit_path(X, y, **{name: values})
    assert path.params.weights.shape == (3, 4000, 3)
    for i, value in enumerate(values):
        pulls = X.T @ (np.eye(3)[y] - jl.predict_proba(path[i].params, X)) / 120
        weights = path.params.weights[i]
        wanted = (
            weights
            if name == "l2"
            else np.where(weights, np.sign(weights), (pulls / value).clip(-1, 1))
        )
        assert_allclose(pulls, value * wanted, atol=1e-6)
    assert weights.any()


@pytest.mark.slow
def test_under_jit_and_grad_in_float32():
    X = sparse.random_array((300, 20), density=0.1, rng=0)
    y, packed = labels(X), jl.sparse(X)
    result = jax.jit(lambda X, y: jl.fit(X, y, l1=2e-3, history=False))(packed, y)
    assert result.converged
    reference = Reference(X.toarray(), y)
    assert violation(reference, 2e-3, result.params) < 0.01
    gradient = jax.jit(jax.grad(jl.loss))(result.params, packed, jnp.array(y))
    assert_allclose(
        gradient.weights, reference.gradient(reference.pack(result.params))[:-1, 0], atol=1e-6
    )


@pytest.mark.slow
def test_a_narrower_libsvm_file_says_how_to_load_it(data_file):
    X, y = load_svmlight_file(data_file("a9a/a9a.gz"))
    params = jl.fit(X, y, l2=1 / len(y)).params
    with pytest.raises(
        ValueError, match=r"122 columns.*load_svmlight_file\(path, n_features=123\)"
    ):
        jl.predict(params, load_svmlight_file(data_file("a9a/a9a.t.gz"))[0])
    test = load_svmlight_file(data_file("a9a/a9a.t.gz"), n_features=123)
    assert jl.metrics.report(params, *test).accuracy == pytest.approx(0.85, abs=0.002)


NAN = sparse.csr_array(([1, np.nan], [0, 2], [0, 1, 1, 2]), (3, 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.fit(NAN, [0, 1, 1]), "X is nan at row 2, column 2"),
        (lambda: jl.predict(jl.init_params(4), NAN), "X is nan at row 2, column 2"),
        (lambda: jl.sparse(NAN), "X is nan"),
        (lambda: jl.sparse(np.eye(2)), "Expected a SciPy"),
        (lambda: jl.sparse(sparse.csr_array(([1], [7], [0, 1]), (1, 4))), "outside its 4 columns"),
        (lambda: jl.fit(sparse.eye_array(2) * 1j, [0, 1]), "real numbers"),
        (lambda: jl.features.standardize(sparse.eye_array(70_000)), "standardize=True"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
