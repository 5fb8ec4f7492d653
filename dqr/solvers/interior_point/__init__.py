"""The solver for rows that the client holds, under a penalty or where vertex descent gives up.

Weights are multiplied into the rows, and the design is transposed: Z has a row for each column of
the regression. Read from the outside in:

preprocessing   sets aside the rows whose side of the fit is already clear
path            runs the driver, restarts it if it stalls, and certifies its answer
driver          takes predictor-corrector steps
hinges, terms   the check loss's and the penalty's parts of a step
systems         the linear algebra of a step, for a dense or a sparse Z
levels, coupled the same for a panel, and for several quantiles at once
"""
