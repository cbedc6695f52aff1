"""`save` and `load`. docs/saving.md describes the file."""

import glob
import json
import os
import secrets
import shutil
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from jaxlogreg.fitting.encoding import OWN_FAMILY, decode, encode
from jaxlogreg.fitting.result import Result, params_of
from jaxlogreg.model.families import FamilyLike
from jaxlogreg.model.params import Params

FORMAT, VERSION = "jaxlogreg", 2

# What zipfile, NumPy, json and `decode` raise on bytes that `save` did not write.
_DAMAGE = (
    *(BadZipFile, EOFError, OSError, RuntimeError, zlib.error),
    *(ValueError, TypeError, LookupError, AttributeError, MemoryError),
)


def save(path: str | os.PathLike, model: Result | Params) -> None:
    """Write a result or its `Params` to exactly this path, as plain arrays in NumPy's npz format.

    An existing file is replaced only once the new one is whole.
    """
    if not isinstance(path, str | os.PathLike):
        raise ValueError(
            f"The path comes first, as in save(path, result), not {type(path).__name__}."
        )
    params_of(model)
    write_archive(Path(path), model, {})


def write_archive(path: Path, model: Result | Params, arrays: dict[str, Any], **facts: Any) -> None:
    """The model, beside these arrays and with these facts in its header."""
    header = {"format": FORMAT, "version": VERSION, "model": encode(model, "model", arrays)}
    arrays["header"] = np.frombuffer(json.dumps(header | facts).encode(), np.uint8)
    write_atomically(path, lambda file: np.savez(file, **arrays))


def read_archive(path: str | os.PathLike) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header, with its model decoded, and the arrays."""
    with Path(path).expanduser().open("rb") as file:
        try:
            arrays = _read_arrays(file)
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != FORMAT:
                raise ValueError(f"its format is {header['format']!r}")
            if header["version"] <= VERSION:
                header["model"] = decode(header["model"], arrays)
                params_of(header["model"])
                return header, arrays
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is damaged, or was not written by jaxlogreg.save ({error!r}). "
                "Restore it from a copy, or save the model again."
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}, and this jaxlogreg reads up to "
        f"{VERSION}. Upgrade jaxlogreg."
    )


def load(path: str | os.PathLike, family: FamilyLike | None = None) -> Any:
    """The result or `Params` that was saved, with NumPy arrays. No code in the file is run.

    A file cannot hold a function, so a model of your own family needs that `family` again.
    """
    model = read_archive(path)[0]["model"]
    params = params_of(model)
    if params.family != OWN_FAMILY:
        if family not in (None, params.family):
            raise ValueError(f"{path} keeps its family, {params.family!r}. Leave out family=.")
        return model
    if family is None or isinstance(family, str):
        raise ValueError(f"{path} was fitted with a family of your own. Pass it again as family=.")
    params = replace(params, family=family)
    return replace(model, params=params) if isinstance(model, Result) else params


def _read_arrays(file: IO[bytes]) -> dict[str, np.ndarray]:
    with ZipFile(file) as archive:
        if any(member.compress_type for member in archive.infolist()):
            raise ValueError("it is compressed, and so could unpack to any size")
        if name := archive.testzip():
            raise ValueError(f"the checksum of {name} is wrong")
        return {
            name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name), False)
            for name in archive.namelist()
        }


def write_atomically(path: Path, write: Callable[[IO[bytes]], Any]) -> None:
    """Whatever interrupts it, the path holds either the old file or the whole new one."""
    path = path.expanduser().resolve()  # A link stays a link.
    if not path.parent.is_dir():
        raise FileNotFoundError(f"The folder {path.parent} does not exist. Create it first.")
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a device. Give the path of a file.")
    draft = path.with_name(f"{_draft_prefix(path)}.{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            write(file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: Path) -> None:
    """What a process that was killed during `write_atomically` left beside this path."""
    path = path.expanduser().resolve()
    for draft in path.parent.glob(f"{glob.escape(_draft_prefix(path))}.*.part"):
        draft.unlink(missing_ok=True)


def _draft_prefix(path: Path) -> str:
    """Short, and yet not that of another long name that starts alike."""
    return f".{path.name[:50]}.{zlib.crc32(os.fsencode(path.name)):08x}"
