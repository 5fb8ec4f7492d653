# Times conquer's logistic kernel on a file of doubles (y, then X, by column), and overwrites the
# file with the best time and the coefficients.
# Arguments: the file, its rows, the quantile, the bandwidth.
args <- commandArgs(trailingOnly = TRUE)
path <- args[1]
data <- matrix(readBin(path, "double", file.size(path) / 8), nrow = as.integer(args[2]))
y <- data[, 1]
X <- data[, -1]
invisible(loadNamespace("conquer"))

times <- c()
while (length(times) < 200 && sum(times) < (if (length(times) >= 3) 2 else 8)) {
  start <- Sys.time()
  fit <- conquer::conquer(X, y, as.numeric(args[3]), "logistic", as.numeric(args[4]))
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
writeBin(c(min(times), fit$coeff), path)
