# Rscript glmnet.R FOLDER THRESHOLD. It reads a path's arrays there, and writes its time and fit.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y")
X <- matrix(read("X"), length(y))
l1 <- read("l1")
thresh <- as.numeric(arguments[2])
folds <- if (file.exists("folds")) read("folds") + 1
run <- function() {
  if (is.null(folds)) {
    return(glmnet(X, y, family = "binomial", lambda = l1, standardize = FALSE, thresh = thresh))
  }
  cv.glmnet(X, y, family = "binomial", lambda = l1, standardize = FALSE, thresh = thresh, foldid = folds)$glmnet.fit
}
invisible(glmnet(matrix(sin(1:80), 40), rep(0:1, 20), family = "binomial")) # One-off costs.
began <- Sys.time()
fit <- run()
seconds <- as.numeric(Sys.time() - began, units = "secs")
writeBin(c(seconds, as.vector(as.matrix(coef(fit)))), "fit")
