"""Warnings that dqr gives, so that they can be filtered. Bad input raises `ValueError`."""


class RedundantColumnsWarning(UserWarning):
    """Some columns are linear combinations of earlier ones, and were given coefficient 0."""


class InferenceWarning(UserWarning):
    """The standard errors are doubtful, or some are NaN. The message says why."""


class SearchWarning(UserWarning):
    """A grid search finished, but its grid or its folds deserve another look."""
