# edgeR's side of genes.py, which writes the folder and reads the answers.
suppressMessages(library(edgeR))
arguments <- commandArgs(TRUE)
read <- function(name) as.matrix(read.csv(file.path(arguments[2], name), header = FALSE))
y <- read("y.csv")
x <- read("x.csv")
offset <- drop(read("offset.csv"))
reduced <- x[, -ncol(x), drop = FALSE]

if (arguments[1] == "test") {
  taken <- system.time(dispersion <- estimateDisp(y, x, offset = offset)$tagwise.dispersion)
  test <- glmLRT(glmFit(y, x, dispersion, offset = offset))
  answer <- list(p_value = test$table$PValue, seconds = taken[["elapsed"]])
} else {
  dispersion <- 1 / drop(read("theta.csv"))
  # Without a prior count it fits each model once, which is its quickest.
  deviance <- function(x) glmFit(y, x, dispersion, offset = offset, prior.count = 0)$deviance
  both <- function() deviance(reduced) - deviance(x)
  taken <- replicate(5, system.time(both(), gcFirst = FALSE)[["elapsed"]])
  answer <- list(statistic = unname(both()), seconds = median(taken))
}
cat(jsonlite::toJSON(answer, digits = NA, auto_unbox = TRUE))
