"""Errors for the slopes of a fit with fixed effects."""
