"""The model file: a zip archive of one JSON document and the arrays that it refers to."""

import json
from importlib import import_module
from io import BytesIO
from os import PathLike
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.lib.format import read_array, write_array
from sklearn.base import BaseEstimator

from dqr.data.files import locate
from dqr.data.formula.rowwise import NotRowWiseError
from dqr.storage.atomic import replacing
from dqr.storage.codec import Refusal
from dqr.storage.tree import decode, encode

VERSION = 1

_DOCUMENT = "model.json"
_ARRAY = "arrays/{}.npy"


def save(model: BaseEstimator, path: str | PathLike[str]) -> None:
    """Write a model. If that fails, what was at `path` stays as it was."""
    arrays: list[np.ndarray] = []
    try:
        tree = encode(model, arrays)
        decode(tree, arrays)  # what would not load is not written
    except (Refusal, NotRowWiseError) as error:
        raise ValueError(f"Cannot save {path}. {error}") from None
    document = {"version": VERSION, "dqr": _release(), "n_arrays": len(arrays), "model": tree}
    with replacing(path) as file, ZipFile(file, "w", ZIP_DEFLATED) as archive:
        with archive.open(_DOCUMENT, "w") as member:
            member.write(json.dumps(document, allow_nan=False).encode())
        for number, array in enumerate(arrays):
            with archive.open(_ARRAY.format(number), "w", force_zip64=True) as member:
                write_array(member, array, allow_pickle=False)


def load(path: str | PathLike[str]) -> Any:
    """Read the model that `save` wrote, in this or any earlier release.

    No code from the file is run. A file that is damaged, that needs a newer release, or whose
    formula calls anything but known transforms raises a ValueError.

    Parameters
    ----------
    path : str or path
        Local, or a URL such as ``"s3://bucket/model.dqr"``.

    Examples
    --------
    >>> dqr.QuantileRegression(0.9, formula="foodexp ~ income").fit(engel).save("engel.dqr")
    >>> dqr.load("engel.dqr").estimates_.round(3).to_dict()
    {'Intercept': 67.351, 'income': 0.686}
    """
    origin, (system, place) = "", locate(path)
    with system.open(place) as file:
        try:
            with ZipFile(file) as archive:
                document = json.loads(archive.read(_DOCUMENT))
                if document["dqr"] != _release():
                    origin = f" It was written by dqr {document['dqr']}, and this is {_release()}."
                return _model(document, archive)
        except (Refusal, NotRowWiseError) as error:
            raise ValueError(f"Cannot load {path}. {error}{origin}") from None
        except Exception as error:  # bad bytes can fail in any way, in any of four libraries
            raise ValueError(
                f"Cannot load {path}. It is damaged, or is not a dqr model ({error}).{origin}"
            ) from error


def _model(document: dict[str, Any], archive: ZipFile) -> BaseEstimator:
    if document["version"] > VERSION:
        raise Refusal(
            f"Its format, version {document['version']}, is newer than this release reads. "
            "Upgrade dqr."
        )
    # Reading a member whole is what checks its CRC.
    members = (archive.read(_ARRAY.format(number)) for number in range(document["n_arrays"]))
    arrays = [read_array(BytesIO(member), allow_pickle=False) for member in members]
    model = decode(document["model"], arrays)
    if not isinstance(model, BaseEstimator):
        raise ValueError("it holds no estimator")
    return model


def _release() -> str:
    return str(import_module("dqr").__version__)
