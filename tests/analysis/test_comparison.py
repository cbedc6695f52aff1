import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlogreg as jl
from tests.reference import Reference, make_data

X, Y = make_data(100, 3)
X = X * [1, 3, 0.5] + 1


@pytest.fixture(scope="module")
def race():
    solvers = {
        "_Newton $1 $2": jl.Newton(),
        "GD": jl.GradientDescent(0.3),
        "wild": jl.GradientDescent(1e9),
    }
    return jl.compare(X, Y, solvers, l2=0.01, tol=1e-8)


@pytest.mark.parametrize("coordinates", ["raw", "standardized"])
def test_curve_is_the_textbook_iteration_on_the_chosen_columns(coordinates):
    race = jl.compare(
        X, Y, {"GD": jl.GradientDescent(0.3)}, l2=0.01, tol=1e-6, coordinates=coordinates
    )
    reference = Reference(X, Y, l2=0.01)
    optimum = reference.value(reference.optimum())
    if coordinates == "standardized":
        reference = Reference((X - X.mean(0)) / X.std(0), Y, l2=0.01 / X.var(0))
    theta, gaps = np.zeros((4, 1)), [np.inf]
    while gaps[-1] > 1e-6:
        gaps.append(1 - optimum / reference.value(theta))
        theta -= 0.3 * reference.gradient(theta)
    curve = race["GD"]
    assert_allclose(race.optimum, optimum, 1e-13)
    assert curve.steps[-1] == len(gaps) - 2
    assert_allclose(curve.gap, np.array(gaps[1:])[curve.steps], 1e-6)
    assert_array_equal(curve.passes, 2 + 2 * curve.steps)
    assert curve.seconds.shape == curve.steps.shape


def test_raw_columns_are_raw_for_every_first_order_solver():
    def steps(coordinates):
        solvers = {"GD": jl.GradientDescent()}
        return jl.compare(X * [1, 10, 1], Y, solvers, tol=1e-4, coordinates=coordinates)[
            "GD"
        ].steps[-1]

    assert steps("raw") > 20 * steps("standardized")


def test_float32_solvers_are_judged_in_float64():
    X32 = X.astype(np.float32)
    race = jl.compare(X32, Y, {"Newton": jl.Newton()}, coordinates="raw", tol=1e-9)
    reference = Reference(X32, Y)
    assert race["Newton"].reached
    assert_allclose(race.optimum, reference.value(reference.optimum()), 1e-12)


def test_all_start_from_init():
    init = jl.Params(np.array([1.0, -1, 2]), 0.5)
    solvers = {"Auto": jl.Auto(), "SGD": jl.Optax(optax.sgd(0.1), 10)}
    race = jl.compare(X, Y, solvers, init=init, max_steps=20)
    for curve in race.curves.values():
        assert_allclose(curve.gap[0], Reference(X, Y).gap(init), 1e-10)
    assert (race["SGD"].reached, race["SGD"].steps[-1], race["SGD"].passes[-1]) == (False, 20, 40)


def test_init_keeps_its_class_order():
    init = jl.fit(X, Y, classes=[1, 0]).params
    assert jl.compare(X, Y, {"Auto": jl.Auto()}, init=init)["Auto"].steps[-1] == 0


def test_table(race):
    title, header, newton, _, wild = str(race).splitlines()
    assert "1e-08 on standardized columns" in title
    assert header.split() == ["solver", "reached", "steps", "passes", "seconds", "compile", "gap"]
    assert newton.split()[:5] == [
        "_Newton",
        "$1",
        "$2",
        "yes",
        str(race["_Newton $1 $2"].steps[-1]),
    ]
    assert wild.split()[1::5] == ["no", "diverged"]


@pytest.mark.parametrize("x", ["steps", "passes", "seconds"])
def test_plot_draws_the_curves_and_keeps_names_as_text(race, x):
    ax = jl.plot.convergence(race, x)
    ax.figure.canvas.draw()
    assert_array_equal(
        ax.lines[1].get_xydata()[-1], [getattr(race["GD"], x)[-1], race["GD"].gap[-1]]
    )
    texts = ax.get_legend().get_texts()
    assert [text.get_text() for text in texts] == list(race.curves)
    assert not any(text.get_parse_math() for text in texts)
    plt.close(ax.figure)


def test_bad_input():
    with pytest.raises(ValueError, match="no optimum to race to"):
        jl.compare(X, X[:, 0] > 1)
    with pytest.raises(ValueError, match="must map names"):
        jl.compare(X, Y, [jl.Newton()])
    with pytest.raises(ValueError, match="coordinates must be"):
        jl.compare(X, Y, coordinates="whitened")
