# Times kernlab's kqr on a file of doubles (y, then X in length scales, by column). It fits the
# first rows, and overwrites the file with the time and its predictions for the others.
# Arguments: the file, its rows, the rows to fit, the quantile, alpha.
args <- commandArgs(trailingOnly = TRUE)
path <- args[1]
data <- matrix(readBin(path, "double", file.size(path) / 8), nrow = as.integer(args[2]))
train <- seq_len(as.integer(args[3]))
invisible(loadNamespace("kernlab"))

seconds <- system.time(fit <- kernlab::kqr(
  data[train, -1], data[train, 1], tau = as.numeric(args[4]), scaled = FALSE,
  C = 1 / (length(train) * as.numeric(args[5])), kpar = list(sigma = 0.5)
))[["elapsed"]]
writeBin(c(seconds, kernlab::predict(fit, data[-train, -1])), path)
