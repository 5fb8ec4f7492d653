"""Solvers. They see a `Dataset` and passes, never Dask, pandas or a GPU."""
