"""Passes over a panel: blocks in which the rows of each level of one factor lie together.

That factor is *profiled*: it has no columns, since for given coefficients each level's best effect
is a quantile of its residuals. A block's vector "level" holds a key for each row's level. Its
columns are the slopes', followed by `Codes` for any other absorbed factors.
"""
