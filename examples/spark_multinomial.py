"""Spark's elastic-net recipe on its three-class sample.

    python examples/spark_multinomial.py sample_multiclass_classification_data.txt

The file is Apache Spark's, in data/mllib at https://github.com/apache/spark.
"""

import sys

import numpy as np
from sklearn.datasets import load_svmlight_file

import jaxlogreg as jl

if len(sys.argv) != 2:
    sys.exit(__doc__)
X, y = load_svmlight_file(sys.argv[1])

# regParam 0.3 and elasticNetParam 0.8. Spark standardises with the divisor n - 1, not n.
bessel = len(y) / (len(y) - 1)
penalty = {"l1": 0.3 * 0.8 * bessel**0.5, "l2": 0.3 * 0.2 * bessel, "standardize": True}

weights = np.zeros((4, 3))
weights[3, 0], weights[2, 1], weights[3, 1] = 0.3176483191, -0.7803943460, -0.3769611423
sparks = jl.Params(weights, np.array([0.0516523166, -0.1239122499, 0.0722599333]))
spark_objective = jl.objective(sparks, X, y, **penalty)
spark_accuracy = jl.metrics.accuracy(y, jl.predict(sparks, X))
print(
    f"After Spark's ten iterations: objective {spark_objective:.10f}, accuracy {spark_accuracy}\n"
)

result = jl.fit(X, y, **penalty)
report = jl.metrics.report(result, X, y)
print(result)
print("Objective history:", np.round(report.objective_history, 6))
print(f"Weights, a column for each class:\n{result.params.weights.round(4)}\n\n{report}")
