"""Fitted models as files that hold data and no code."""

from dqr.storage.archive import load, save

__all__ = ["load", "save"]
