# Times rqs.fit on a file of doubles (X, then the responses, by column), and overwrites the file
# with the best time and the mean loss. Arguments: the file, its rows, X's columns, the quantile.
suppressMessages(library(quantreg))
args <- commandArgs(trailingOnly = TRUE)
data <- matrix(readBin(args[1], "double", file.size(args[1]) / 8), nrow = as.integer(args[2]))
X <- data[, 1:as.integer(args[3])]
Y <- data[, -(1:as.integer(args[3]))]
tau <- as.numeric(args[4])

times <- c()
for (run in 1:5) {
  start <- Sys.time()
  coefficients <- rqs.fit(X, Y, tau)
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
residuals <- Y - X %*% t(coefficients)
writeBin(c(min(times), mean(residuals * (tau - (residuals < 0)))), args[1])
