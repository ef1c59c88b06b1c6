# Rscript tests/r_answers/glmnet.R > tests/r_answers/glmnet.json
suppressMessages(library(glmnet))
glmnet.control(epsnr = 1e-15, mxitnr = 1000, fdev = 0, devmax = 1)
set.seed(1)
n <- 24
p <- 32
x <- round(matrix(rnorm(n * p), n) + rnorm(n) / 2 + 1, 1)
eta <- 0.8 * x[, 1] - 0.7 * x[, 2] + 0.4 * x[, 3]
weights <- round(runif(n, 0.5, 2), 1)
offset <- round(rnorm(n) / 4, 1)
y <- list(
  gaussian = round(3 * (eta + rnorm(n)), 4),
  binomial = rbinom(n, 1, plogis(2 * eta - 1)),
  poisson = rpois(n, exp(eta)),
  gamma = round(rgamma(n, 5, 5 / exp(eta)), 2)
)
lambda <- c(0.3, 0.1, 0.03)

fit <- function(family, columns, alpha, intercept, ...) {
  glmnet(x[, 1:columns], y[[family]], if (family == "gamma") Gamma("log") else family,
    weights = weights, offset = offset, alpha = alpha, intercept = intercept,
    thresh = 1e-22, maxit = 1e8, ...
  )
}
cases <- expand.grid(
  family = names(y), columns = c(6, p), alpha = c(1, 0.4, 0), intercept = TRUE,
  stringsAsFactors = FALSE
)
cases <- rbind(cases, list("gaussian", 6, 0.4, FALSE), list("poisson", p, 0.4, FALSE))
cases$coef <- lapply(seq_len(nrow(cases)), function(i) {
  t(unname(as.matrix(coef(do.call(fit, c(cases[i, 1:4], list(lambda = lambda)))))))
})

# The rows are dealt into folds in the order of their responses.
stopifnot(!anyDuplicated(y$gaussian))
automatic <- fit("gaussian", p, 0.4, TRUE, nlambda = 8)$lambda
cv <- cv.glmnet(x, y$gaussian,
  weights = weights, offset = offset, alpha = 0.4, lambda = automatic,
  foldid = (rank(y$gaussian) - 1) %% 4 + 1, thresh = 1e-22, maxit = 1e8
)
cat(jsonlite::toJSON(list(
  x = x, y = y, weights = weights, offset = offset, lambda = lambda, cases = cases,
  cv = list(lambda = automatic, cvm = cv$cvm, cvsd = cv$cvsd, best = cv$lambda.min)
), digits = I(10), auto_unbox = TRUE), "\n", sep = "")
