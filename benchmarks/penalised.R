# Times one penalised fit at the median on a file of doubles (y, then X, by column), and
# overwrites the file with the time and the coefficients (for cv, the best alpha and its loss).
# Arguments: the file, its rows, the job, the alphas.
args <- commandArgs(trailingOnly = TRUE)
path <- args[1]
data <- matrix(readBin(path, "double", file.size(path) / 8), nrow = as.integer(args[2]))
y <- data[, 1]
X <- data[, -1]
alphas <- as.numeric(args[-(1:3)])
invisible(loadNamespace(if (args[3] == "quantreg") "quantreg" else "conquer"))

fit <- switch(args[3],
  l1 = function() conquer::conquer.reg(X, y, alphas, penalty = "lasso")$coeff,
  scad = function() conquer::conquer.reg(X, y, alphas, penalty = "scad")$coeff,
  quantreg = function() {
    lambda <- c(0, rep(2 * length(y) * alphas, ncol(X)))
    quantreg::rq.fit.lasso(cbind(1, X), y, lambda = lambda)$coefficients
  },
  cv = function() {
    result <- conquer::conquer.cv.reg(X, y, sort(alphas), kfolds = 5)
    c(result$lambda.min, min(result$deviance))
  }
)
seconds <- system.time(result <- fit())[["elapsed"]]
writeBin(c(seconds, as.vector(result)), path)
