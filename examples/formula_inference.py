"""From a CSV file with categorical columns, through a formula, to a table of estimates.

    python examples/formula_inference.py binary.csv "admit ~ gre + gpa + C(rank)"

That file is UCLA's admissions example, at https://stats.oarc.ucla.edu/stat/data/binary.csv.
Any table with a header and an outcome of two values will do.
Text columns are categorical, and C() makes others so.
"""

import csv
import sys

import pandas as pd
from formulaic import model_matrix
from formulaic.errors import FormulaicError

import jaxlogreg as jl

if len(sys.argv) != 3 or "~" not in sys.argv[2]:
    sys.exit(__doc__)
outcome, terms = (side.strip() for side in sys.argv[2].split("~", 1))
outcome = outcome.strip("`")
try:
    options = {"index_col": False, "keep_default_na": False, "na_values": ["", "NA"]}
    table = pd.read_csv(sys.argv[1], sep=None, engine="python", encoding="utf-8-sig", **options)
    table = table.rename(columns=str.strip).dropna(how="all").dropna(how="all", axis=1)
    table = table.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    if outcome not in table:
        sys.exit(f"The first line must name the outcome {outcome!r}, but has {list(table)}.")
    X, y = model_matrix(terms, table.drop(columns=outcome), na_action="raise"), table[outcome]
    for name in table.select_dtypes(exclude=["number", "bool"]):
        is_used = name in X.model_spec.variables
        if is_used and table[name].astype(str).str.fullmatch(r"[-+\d.,]+").mean() > 0.5:
            sys.exit(f"{name!r} was read as text. It has decimal commas, or cells with no number.")
    if y.nunique() != 2:
        sys.exit(f"{outcome!r} must have two values, not {sorted(map(str, set(y)))[:10]}.")
    # The formula's column of ones becomes the bias.
    result = jl.fit(X, y, fit_intercept="Intercept" in X.columns)
except (OSError, ValueError, csv.Error, FormulaicError) as error:
    sys.exit(f"Cannot fit that formula to {sys.argv[1]}: {error}")

inference = jl.infer(result, X, y)
print(inference, inference.odds_ratios(), sep="\n\n")

# If terms share a variable, as in an interaction, none can change or be tested by itself.
uses = [name for names in X.model_spec.term_variables.values() for name in names if name in table]
if not inference.notes and len(uses) == len(set(uses)):
    print("", inference.marginal_effects(), "", sep="\n")
    for term, columns in X.model_spec.term_indices.items():
        if len(columns) > 1:  # A categorical's levels are tested together.
            statistic, df, p = inference.likelihood_ratio(columns)
            print(f"{term}: likelihood ratio {statistic:.2f} on {df} degrees, p = {p:.2g}")
