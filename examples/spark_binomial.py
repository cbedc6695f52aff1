"""Spark's elastic-net recipe on its two-class sample, as a binary model and as a softmax.

    python examples/spark_binomial.py sample_libsvm_data.txt

The file is Apache Spark's, in data/mllib at https://github.com/apache/spark.
"""

import sys

import numpy as np
from sklearn.datasets import load_svmlight_file

import jaxlogreg as jl

if len(sys.argv) != 2:
    sys.exit(__doc__)
X, y = load_svmlight_file(sys.argv[1])

reg_param, elastic_net_param = 0.3, 0.8
# Spark standardises with the divisor n - 1, and standardize=True with n.
bessel = len(y) / (len(y) - 1)
penalty = {
    "l1": reg_param * elastic_net_param * bessel**0.5,
    "l2": reg_param * (1 - elastic_net_param) * bessel,
    "standardize": True,
}

results, reports = {}, {}
for family in "binary", "softmax":
    result = jl.fit(X, y, family=family, **penalty)
    report = reports[family] = jl.metrics.report(result, X, y)
    threshold, f1 = report.best_threshold
    results[family] = result.with_threshold(threshold)
    print(result)
    print("Objective history:", np.round(report.objective_history, 6))
    print(f"It keeps {len(result.selected)} features. The area under ROC is {report.roc_auc:.4f}.")
    print(f"The threshold is set to {threshold:.4f}, where F1 is {f1:.4f}.\n")

print(
    "Spark's ten iterations take the binary model from 0.683315 to 0.588219, short of the optimum."
)
