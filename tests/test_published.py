"""R's `glm` on public data, matched at default settings to the digits that were printed."""

import pandas as pd
import pytest

import jaxlogreg as jl
from tests.reference import SOLVERS


def assert_digits(value, printed):
    mantissa, _, exponent = printed.partition("e")
    last_digit = 10.0 ** (int(exponent or 0) - len(mantissa.partition(".")[2]))
    assert abs(value - float(printed)) <= 0.5 * last_digit


def assert_published(table, target, published):
    names = [name for name in published if name in table]
    result = jl.fit(table[names], table[target])
    found = dict(zip(result.params.feature_names, result.params.weights, strict=True))
    found |= {"bias": result.params.bias, "deviance": 2 * len(table) * result.objective}
    for name, printed in published.items():
        assert_digits(found[name], printed)


def test_south_african_heart_disease(data_file):
    table = pd.get_dummies(pd.read_csv(data_file("saheart/SAheart.data")))
    published = {
        "bias": "-4.1295997",
        "sbp": "0.0057607",
        "tobacco": "0.0795256",
        "ldl": "0.1847793",
        "famhist_Present": "0.9391855",
        "obesity": "-0.0345434",
        "alcohol": "0.0006065",
        "age": "0.0425412",
    }
    assert_published(table, "chd", published)


def test_ucla_admissions(data_file):
    table = pd.get_dummies(pd.read_csv(data_file("ucla-admissions/binary.csv")), columns=["rank"])
    published = {
        "bias": "-3.989979",
        "gre": "0.002264",
        "gpa": "0.804038",
        "rank_2": "-0.675443",
        "rank_3": "-1.340204",
        "rank_4": "-1.551464",
        "deviance": "458.517",
    }
    assert_published(table, "admit", published)


def test_islr_default(data_file):
    table = pd.get_dummies(pd.read_csv(data_file("islr-default/Default.csv")), columns=["student"])
    published = {
        "bias": "-10.87",
        "balance": "5.737e-3",
        "income": "3.033e-6",
        "student_Yes": "-0.6468",
        "deviance": "1571.5",
    }
    assert_published(table, "default", published)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.slow
def test_endometrial_is_separated(data_file, name, dtype):
    table = pd.read_csv(data_file("endometrial/endometrial.csv"))
    with pytest.warns(jl.ConvergenceWarning, match="separated"):
        result = jl.fit(table[["NV", "PI", "EH"]].astype(dtype), table["HG"], solver=SOLVERS[name])
    assert result.status == jl.Status.SEPARATED
