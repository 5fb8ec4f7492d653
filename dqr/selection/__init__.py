"""Choosing among fits: folds, criteria, and the trials of a search."""
