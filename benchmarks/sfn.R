# Times rq.fit.sfn on a file of doubles (y, the factors' codes from 0, then X, by column), and
# overwrites the file with the time and the summed loss. Building the design is not timed.
# Arguments: the file, its rows, the number of factors, the quantile.
suppressMessages({ library(quantreg); library(Matrix) })
args <- commandArgs(trailingOnly = TRUE)
n <- as.integer(args[2])
data <- matrix(readBin(args[1], "double", file.size(args[1]) / 8), nrow = n)
n_factors <- as.integer(args[3])
tau <- as.numeric(args[4])

design <- as(data[, -(1:(n_factors + 1)), drop = FALSE], "CsparseMatrix")
for (k in 1:n_factors) {
  dummies <- sparseMatrix(i = 1:n, j = data[, k + 1] + 1, x = 1)
  design <- cbind(design, if (k == 1) dummies else dummies[, -1])
}
by_row <- as(design, "RsparseMatrix")
csr <- new("matrix.csr", ra = by_row@x, ja = by_row@j + 1L, ia = by_row@p + 1L, dimension = dim(design))
room <- if (n_factors > 1) list(tmpmax = 2e7, nnzlmax = 2e7, nsubmax = 2e7) else list()

start <- Sys.time()
fit <- suppressWarnings(rq.fit.sfn(csr, data[, 1], tau, control = do.call(sfn.control, room)))
seconds <- as.numeric(Sys.time() - start, units = "secs")
residuals <- data[, 1] - as.vector(design %*% fit$coefficients)
writeBin(c(seconds, sum(residuals * (tau - (residuals < 0)))), args[1])
