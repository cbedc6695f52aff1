"""Fit a Parquet file, or a folder of them, that need not fit in memory.

    python examples/parquet_stream.py [PATH LABEL_COLUMN]

Every other column must hold numbers. With no arguments it writes a file of its own first.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

import jaxlogreg as jl


def fit_parquet(path, label):
    dataset = ds.dataset(path, format="parquet", partitioning="hive")
    if label not in dataset.schema.names:
        sys.exit(f"{path} has no Parquet column {label!r}, only {dataset.schema.names}.")
    # pandas saves its index as a column, which is no feature.
    index = (dataset.schema.pandas_metadata or {}).get("index_columns", [])
    columns = [name for name in dataset.schema.names if name not in index]

    def batches():  # Called at every pass.
        for batch in dataset.to_batches(columns, batch_readahead=1, fragment_readahead=1):
            rows = pa.table(batch)
            yield rows.drop_columns(label), rows[label]

    return jl.fit(batches, l2=1e-6)


if len(sys.argv) == 3:
    try:
        result = fit_parquet(Path(sys.argv[1]), sys.argv[2])
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot fit {sys.argv[1]}: {error}")
elif len(sys.argv) == 1:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600_000, 10))
    clicked = np.where(rng.logistic(size=len(X)) < X[:, 0] - 2 * X[:, 1], "yes", "no")
    with tempfile.TemporaryDirectory() as folder:
        columns = {f"x{j}": column for j, column in enumerate(X.T)}
        pq.write_table(pa.table(columns | {"clicked": clicked}), Path(folder, "clicks.parquet"))
        result = fit_parquet(Path(folder), "clicked")
else:
    sys.exit(__doc__)

print(result)
for name, weight in zip(result.params.feature_names, result.params.weights, strict=True):
    print(f"{name!r:>12} {np.round(weight, 3)}")
