"""From a CSV file with categorical columns, through a formula, to a table of estimates.

    python examples/formula_inference.py binary.csv "admit ~ gre + gpa + C(rank)"

That file is UCLA's admissions example, at https://stats.oarc.ucla.edu/stat/data/binary.csv.
Any table with a header will do. Text columns are categorical, and C() makes others so.
"""

import csv
import sys

import pandas as pd
from formulaic import model_matrix
from formulaic.errors import FormulaicError

import jaxlogreg as jl

if len(sys.argv) != 3 or "~" not in sys.argv[2]:
    sys.exit(__doc__)
outcome, terms = map(str.strip, sys.argv[2].split("~", 1))
try:
    table = pd.read_csv(sys.argv[1], sep=None, engine="python", encoding="utf-8-sig")
    table = table.rename(columns=str.strip).dropna(how="all")
    table = table.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    X, y = model_matrix(terms, table, na_action="raise"), table[outcome]
    if X.shape[1] > len(X) / 4:
        sys.exit(f"{X.shape[1]} terms are too many. Was a column of numbers read as text?")
    result = jl.fit(X, y)  # The formula's column of ones becomes the bias.
except KeyError:
    sys.exit(f"The first line must name the outcome {outcome!r}, but has {list(table.columns)}.")
except (OSError, ValueError, csv.Error, FormulaicError) as error:
    sys.exit(f"Cannot fit that formula to {sys.argv[1]}: {error}")

inference = jl.infer(result, X, y)
print(inference, inference.odds_ratios(), sep="\n\n")
if result.converged:
    print("", inference.marginal_effects(), "", sep="\n")
    for term, columns in X.model_spec.term_indices.items():
        if len(columns) > 1:  # A categorical's levels are tested together.
            statistic, df, p = inference.likelihood_ratio(columns)
            print(f"{term}: likelihood ratio {statistic:.2f} on {df} degrees, p = {p:.2g}")
