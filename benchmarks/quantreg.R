# Times quantreg on a file of doubles (y, then X, by column), and overwrites the file with the
# best time and the coefficients (for pwxy, their errors).
# Arguments: the file, its rows, the method, the quantiles.
suppressMessages(library(quantreg))
args <- commandArgs(trailingOnly = TRUE)
path <- args[1]
data <- matrix(readBin(path, "double", file.size(path) / 8), nrow = as.integer(args[2]))
y <- data[, 1]
X <- data[, -1]
taus <- as.numeric(args[-(1:3)])

fit <- switch(args[3],
  pfn = function() rq.fit.pfn(X, y, taus)$coefficients,
  pfnb = function() rq.fit.pfnb(X, y, taus)$coefficients,
  pwxy = function() {
    start <- rq.fit.pfn(X, y, taus)$coefficients
    draws <- boot.rq.pwxy(X, y, taus, start, R = 200)
    if (is.list(draws)) draws <- draws[[1]]
    apply(draws, which(dim(draws) == ncol(X)), sd)
  }
)
times <- c()
while (length(times) < 200 && sum(times) < (if (length(times) >= 3) 2 else 8)) {
  start <- Sys.time()
  coefficients <- suppressWarnings(fit())
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
writeBin(c(min(times), as.vector(coefficients)), path)
