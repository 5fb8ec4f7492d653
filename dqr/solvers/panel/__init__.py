"""Quantile regression with fixed effects, by profiling the factor that has the most levels.

For given slopes, each level's effect is a quantile of its residuals. So the loss is a convex,
piecewise linear function of the slopes alone, and the steps of `dqr.solvers.exact` apply to it.

summary      the within-level variation, the redundant columns, and a sample of levels
solver       Newton passes, then exact solves on the rows that are near their pivots
subproblem   those rows, with all others as a linear term
barrier      the sure way, for more ties than the client can hold
dummies      the same route for a factor that the formula writes out
penalised    what a penalty needs to know of a panel
"""
