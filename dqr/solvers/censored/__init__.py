"""Powell's (1986) estimator, for a y that is censored.

Its loss is not convex, so what is certified is a local minimum: the exact optimum of a convex loss
that lies above it and touches it there.
"""
