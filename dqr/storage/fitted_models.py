"""An estimator as its public name, its options and its fitted attributes."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.model_selection import ParameterGrid

from dqr.data.formula.parsing import check_formula
from dqr.storage.codec import Codec, Fields, Refusal


def _public_class(name: str) -> type[BaseEstimator] | None:
    package = import_module("dqr")  # estimators lie above this layer
    cls = getattr(package, name) if name in package.__all__ else None
    return cls if isinstance(cls, type) and issubclass(cls, BaseEstimator) else None


def _fields(model: BaseEstimator) -> Fields:
    name, options = type(model).__name__, model.get_params(deep=False)
    if _public_class(name) is not type(model):
        raise Refusal(f"{name} is not one of dqr's own estimators.")
    fitted = {key: value for key, value in vars(model).items() if _is_fitted_attribute(model, key)}
    return {"name": name, "options": options, "fitted": fitted}


def _build(name: str, options: Fields, fitted: Fields) -> BaseEstimator:
    if (cls := _public_class(name)) is None:
        raise Refusal(f"This release of dqr has no estimator called {name!r}.")
    for formula in _formulas(options):  # so that a refit is as safe as the file
        check_formula(formula)
    model = cls(**options)
    for key, value in fitted.items():
        if not _is_fitted_attribute(model, key):
            raise ValueError(f"{key!r} is no fitted attribute of {name}")
        setattr(model, key, value)
    return model


def _is_fitted_attribute(model: BaseEstimator, key: str) -> bool:
    """Neither an option, nor a name that would hide a method, nor scikit-learn's bookkeeping."""
    return (
        "_" in (key[0], key[-1])
        and not key.startswith(("__", "_sklearn", "_metadata_request"))
        and not callable(getattr(type(model), key, None))
    )


def _formulas(options: Fields) -> Iterator[Any]:
    for settings in [options, *ParameterGrid(options.get("param_grid", []))]:
        if settings.get("formula") is not None:
            yield settings["formula"]


ESTIMATOR = Codec(BaseEstimator, _fields, _build)
