"""The public estimators: check options, call a solver, store the results."""
