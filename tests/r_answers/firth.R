# Writes firth.json. Run from this folder: Rscript firth.R
library(brglm2)
set.seed(12)
n <- 24
x <- cbind(1, round(rnorm(n), 2), rep(0:1, n / 2))
trials <- sample(1:9, n, replace = TRUE)
shift <- round(runif(n, -1, 1), 2)
eta <- drop(x %*% c(-0.3, 0.9, 0.6))
binary <- rbinom(n, 1, plogis(eta))
counts <- rpois(n, exp(eta))

case <- function(y, weights = rep(1, n), offset = rep(0, n)) {
  list(y = as.numeric(y), weights = weights, offset = offset)
}
cases <- list(
  binomial = list(
    ordinary = case(binary),
    trials_and_offset = case(rbinom(n, trials, plogis(eta + shift)) / trials, trials, shift),
    separated = case(x[, 2] > 0),
    quasi_separated = case(pmax(binary, x[, 3])),
    no_events = case(rep(0, n)),
    saturated = case(rep(c(0, 1, 0.4), n / 3), c(3, 1, 5, rep(0, n - 3)))
  ),
  poisson = list(
    ordinary = case(counts),
    weights_and_offset = case(rpois(n, exp(eta + shift)), trials, shift),
    group_of_zeros = case(counts * x[, 3]),
    no_events = case(rep(0, n)),
    saturated = case(rep(c(0, 7, 2), n / 3), c(1, 1, 1, rep(0, n - 3)))
  )
)

answer <- function(data, family) {
  used <- data$weights > 0
  fit <- glm(
    data$y[used] ~ 0 + x[used, ], family, weights = data$weights[used], offset = data$offset[used],
    method = "brglmFit", type = "AS_mean", epsilon = 1e-11, maxit = 5000, slowit = 0.5
  )
  stopifnot(fit$converged)
  list(coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))))
}
families <- list(
  logit = binomial("logit"), probit = binomial("probit"), cloglog = binomial("cloglog"),
  log = poisson()
)
answers <- lapply(families, function(family) lapply(cases[[family$family]], answer, family))

# Unpenalised likelihood-ratio tests, for the ordinary binary response.
whole <- glm(binary ~ x[, 2] + x[, 3], binomial, epsilon = 1e-14)
ratio <- list(each = drop1(whole, test = "LRT")$LRT[-1], both = whole$null.deviance - whole$deviance)
jsonlite::write_json(
  list(x = x, cases = cases, answers = answers, likelihood_ratio = ratio), "firth.json",
  digits = 12, auto_unbox = TRUE
)
