# Runs quantreg on a file of doubles (y, then X, by column), and overwrites the file with the
# seconds and the coefficients. Arguments: the file, its rows, the quantile, and "positive" or the
# upper limit of censoring. Under a limit, the file may hold many problems of 1,000 rows.
suppressMessages(library(quantreg))
args <- commandArgs(trailingOnly = TRUE)
data <- matrix(readBin(args[1], "double", file.size(args[1]) / 8), nrow = as.integer(args[2]))
tau <- as.numeric(args[3])

start <- Sys.time()
if (args[4] == "positive") {
  p <- ncol(data) - 2
  fits <- rq.fit.fnc(data[, -1], data[, 1], cbind(0, diag(p)), rep(0, p), tau)$coefficients
} else {
  fits <- sapply(split(seq_len(nrow(data)), (seq_len(nrow(data)) - 1) %/% 1000), function(rows) {
    y <- data[rows, 1]
    X <- data[rows, -(1:2)]
    limit <- rep(as.numeric(args[4]), length(y))
    tryCatch(
      coef(suppressWarnings(crq(Curv(y, limit, ctype = "right") ~ X, taus = tau, method = "Powell"))),
      error = function(e) rep(NaN, ncol(X) + 1)
    )
  })
}
writeBin(c(as.numeric(Sys.time() - start, units = "secs"), as.vector(fits)), args[1])
