"""Ways to handle a rare class, on mammograms of which 2.3% show a calcification.

    python examples/mammography_imbalance.py mammography.csv

The data is by Woods et al. The file has no header, six numbers and a label a row, and is at
https://github.com/jbrownlee/Datasets.
"""

import sys

import jax
import pandas as pd

import jaxlogreg as jl
from jaxlogreg import imbalance

if len(sys.argv) != 2:
    sys.exit(__doc__)
try:
    table = pd.read_csv(
        sys.argv[1], header=None, sep="[,;\t]", engine="python", encoding="utf-8-sig"
    )
    table = table.dropna(how="all").dropna(how="all", axis=1)
    table = table.map(lambda cell: float(str(cell).strip(" '\"")))
except (OSError, ValueError) as error:
    sys.exit(f"Expected rows of six numbers and a label, with no header: {error}")
if table.shape[1] != 7:
    sys.exit(f"Expected six numbers and a label in a row, not {table.shape[1]} fields.")
X, X_test, y, y_test = jl.datasets.train_test_split(table.iloc[:, :-1], table.iloc[:, -1])

plain = jl.fit(X, y).params
weighted = jl.fit(X, y, class_weight="balanced").params
models = {
    "plain": plain,
    "moved threshold": imbalance.move_threshold(plain, y),
    "class weights": weighted,
    "class weights, corrected": imbalance.correct_prior(weighted, y, class_weight="balanced"),
}
for resample in imbalance.undersample, imbalance.oversample, imbalance.smote:
    # Only the training part: the test part must stay as rare as the real thing.
    X_even, y_even = resample(jax.random.key(0), X, y)
    params = models[resample.__name__] = jl.fit(X_even, y_even).params
    models[f"{resample.__name__}, corrected"] = imbalance.correct_prior(params, y_even, y)

print(f"{'':24}  precision  recall  ROC area  log loss  mean probability")
reports = {name: jl.metrics.report(params, X_test, y_test) for name, params in models.items()}
for name, report in reports.items():
    print(
        f"{name:24}  {report.by_class.precision[1]:9.3f}  {report.by_class.recall[1]:6.3f}  "
        f"{report.roc_auc:8.3f}  {report.log_loss:8.3f}  {report.probabilities.mean():16.3f}"
    )
print(
    "\nEach remedy buys recall with precision, and changes the ranking little. Weights and\n"
    "resampling also inflate the probabilities, until the prior is corrected."
)
