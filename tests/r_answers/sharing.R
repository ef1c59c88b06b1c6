# Rscript tests/r_answers/sharing.R > tests/r_answers/sharing.json
suppressMessages(library(edgeR))
set.seed(2)
x <- cbind(1, rep(0:1, 5), rep(0:1, each = 5))

level <- runif(40, 2, 9)
y <- round(level + matrix(rnorm(400), 40) * sqrt(8 / rchisq(40, 5)) / level, 2)
y[1, ] <- 0
weights <- matrix(1, 40, 10)
weights[2:9, 1] <- 0
moderated <- function(trend) {
  fit <- suppressWarnings(eBayes(lmFit(y, x, weights = weights), trend = trend))
  list(prior_df = fit$df.prior, dispersion = fit$s2.post, p_value = fit$p.value)
}
whole <- suppressWarnings(eBayes(lmFit(y, x)))
limma <- list(y = y, weights = weights, flat = moderated(FALSE), trend = moderated(rowMeans(y)),
              f_p_value = whole[, 2:3]$F.p.value, trend_by_mean = suppressWarnings(
                eBayes(lmFit(y, x), trend = TRUE))$s2.post)

offset <- round(rnorm(10, 0, 0.3), 2)
genes <- 600
mean <- exp(rnorm(genes, 4, 1.6))
effect <- c(rep(c(-1, 1), 75), rep(0, genes - 150))
mu <- mean * exp(outer(effect, x[, 3]) + rep(offset, each = genes))
counts <- matrix(rnbinom(10 * genes, mu = mu, size = 1 / (0.1 + 1 / mean) / exp(rnorm(genes, 0, 0.4))),
                 genes)
dispersion <- estimateDisp(counts, x, offset = offset)$tagwise.dispersion
found <- glmLRT(glmFit(counts, x, dispersion, offset = offset))$table$PValue < 0.05
profile <- function(rows, columns) sapply(2^c(0, 3, 6), function(theta) {
  adjustedProfileLik(1 / theta, counts[1:5, rows], x[rows, columns], offset = offset[rows])
})

p <- c(0.01, 0.04, NA, 0.03, 0.04, 0.5, 0.002, 1, 0)
adjusted <- lapply(list(bh = "BH", by = "BY", holm = "holm", bonferroni = "bonferroni"),
                   function(method) p.adjust(p, method))
cat(jsonlite::toJSON(list(x = x, limma = limma, p = p, adjusted = adjusted, edger = list(
  counts = counts, offset = offset, found = found[effect != 0],
  profile = profile(1:10, 1:3), second_half = profile(6:10, 1:2)
)), digits = I(10), auto_unbox = TRUE, na = "null"), "\n")
