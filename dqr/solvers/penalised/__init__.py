"""Solvers for a loss plus a penalty."""
