"""Gaussian-kernel quantile regression, as a ridge fit to Nystrom features."""
