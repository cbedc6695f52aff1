"""Classification sets of tensorflow-datasets, as arrays."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxlogreg.datasets.dataset import Dataset
from jaxlogreg.model.limits import require_count, require_memory

_BATCH_ROWS = 512


def load_tfds(
    name: str,
    split: str = "train",
    *,
    data_dir: str | PathLike | None = None,
    source_dir: str | PathLike | None = None,
    columns: Sequence[str] | None = None,
    label: str | None = None,
    image_size: tuple[int, int] | None = None,
) -> Dataset:
    """A split of a data set, which is downloaded and prepared at its first use.

    Args:
        name: as in the TFDS catalogue, such as "mnist" or "titanic".
        split: such as "train", "test" or "train[:10%]".
        data_dir: where prepared sets are kept. By default TFDS's own folder.
        source_dir: a folder that already holds the set's source files, to use without a download.
        columns: the features that make X. By default the set's supervised inputs, or else all
            but the label. Categories become one column each. Text is left out, with a warning.
        label: the feature that makes y. By default the set's own.
        image_size: (height, width) to resize images to, needed if their sizes differ.
    """
    try:
        import tensorflow_datasets as tfds

        from jaxlogreg.datasets import tfds_columns
    except ImportError as error:
        raise ImportError(
            f"load_tfds needs the tfds extra ({error}). In jaxlogreg's folder, with Python 3.14, "
            'run: pip install ".[tfds]". IDX files need no extra: see load_idx.'
        ) from error

    for side in image_size or ():
        require_count("Each side of image_size", side)
    builder = tfds.builder(name, data_dir=data_dir)
    features = dict(tfds_columns.leaves(builder.info.features))
    label = tfds_columns.choose_label(builder.info, label)
    columns = tfds_columns.choose_columns(builder.info, label, columns)
    inputs = [tfds_columns.Input(column, features[column], image_size) for column in columns]
    if not builder.is_prepared():
        _prepare(builder, source_dir)

    shape = _count_rows(builder.info, split), sum(part.width for part in inputs)
    dtype = np.result_type(*(part.dtype for part in inputs))
    advice = 'Take part of it, as with split="train[:10%]", or pass a smaller image_size.'
    require_memory(shape[0] * shape[1], dtype, f"{name} as an array of shape {shape}", advice)
    X, labels, start = np.empty(shape, dtype), [], 0
    for batch in _batches(builder, split, {key: features[key] for key in (*columns, label)}):
        block = np.concatenate([part.numbers(batch[part.name]) for part in inputs], axis=1)
        X[start : start + len(block)] = block
        labels.append(tfds_columns.label_numbers(features[label], batch[label]))
        start += len(block)
    y, class_names = np.concatenate(labels), tuple(getattr(features[label], "names", ())) or None
    if start != len(X):
        raise ValueError(f"{builder.data_dir} lacks rows. Delete that folder to prepare it again.")
    if class_names and (y < 0).any():
        raise ValueError(f"The split {split!r} of {name} has rows with no label. Use another.")
    if len(inputs) == 1 and inputs[0].is_image:
        return Dataset(X, y, class_names, image_shape=inputs[0].shape)
    return Dataset(X, y, class_names, tuple(name for part in inputs for name in part.names()))


def _prepare(builder: Any, source_dir: str | PathLike | None) -> None:
    from tensorflow_datasets.core.download import download_manager
    from tensorflow_datasets.public_api import download

    files = sorted({info.filename for info in (builder.url_infos or {}).values()} - {None})
    if source_dir is not None:
        source_dir = Path(source_dir).expanduser()
        # Offline, TFDS would try for minutes to download a missing file. Its list also has the
        # files of a set's other configurations, and older packings under the same stem.
        needed = [] if builder.BUILDER_CONFIGS else files
        stems = {file.split(".")[0] for file in needed if (source_dir / file).exists()}
        missing = [file for file in needed if file.split(".")[0] not in stems]
        if missing or not source_dir.is_dir():
            raise FileNotFoundError(
                f"{source_dir} lacks the source files {missing[:10]} of {builder.name}. "
                "Put them there, or leave out source_dir to download them."
            )
    config = download.DownloadConfig(manual_dir=source_dir, try_download_gcs=False)
    try:
        builder.download_and_prepare(download_config=config)
    except (OSError, download.DownloadError, download_manager.NonMatchingChecksumError) as error:
        raise OSError(
            f"{builder.name} could not be prepared: {error}\nCheck the connection, or put whole "
            f"copies of its source files {files[:10]} in a folder and pass that as source_dir."
        ) from error


def _count_rows(info: Any, split: str) -> int:
    try:
        rows = info.splits[split].num_examples
    except (KeyError, ValueError, AssertionError) as error:
        raise ValueError(
            f"{info.name} has the splits {list(info.splits)}, not {split!r}."
        ) from error
    if rows == 0:
        raise ValueError(f"The split {split!r} of {info.name} has no rows.")
    return rows


def _batches(builder: Any, split: str, wanted: dict[str, Any]) -> Iterator[dict[str, np.ndarray]]:
    """The wanted features of some rows at a time, in the same order at every call."""
    import tensorflow as tf
    import tensorflow_datasets as tfds

    from jaxlogreg.datasets.tfds_columns import leaves

    def select(example: Any) -> dict:
        return {key: value for key, value in leaves(example) if key in wanted}

    stack = all(None not in feature.shape for feature in wanted.values())
    try:
        if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
            examples, stack = map(select, builder.as_data_source(split)), False
        else:
            rows = builder.as_dataset(split, shuffle_files=False).map(select)
            examples = tfds.as_numpy(rows.batch(_BATCH_ROWS) if stack else rows)
        for example in examples:
            yield example if stack else {k: np.asarray(v)[None] for k, v in example.items()}
    except tf.errors.OpError as error:
        raise ValueError(
            f"{builder.data_dir} is damaged. Delete that folder to prepare it again: {error}"
        ) from error
