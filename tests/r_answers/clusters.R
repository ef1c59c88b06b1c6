# Run from this folder: Rscript clusters.R
library(sandwich)
library(clubSandwich)
library(jsonlite)

set.seed(7)
sizes <- c(1, 1, 2, 3, 5, 7, 9, 12, 20, 30)
n <- sum(sizes)
d <- data.frame(g = sample(rep(seq_along(sizes), sizes)))
shared <- rnorm(length(sizes))[d$g]
d$a <- round(rnorm(n) + 0.5 * shared, 3)
d$b <- round(runif(n), 3)
d$c <- round(rnorm(length(sizes)), 3)[d$g]
d$own <- as.numeric(d$g == 9)  # a dummy for one cluster makes its block of I - H singular
d$w <- round(exp(rnorm(n)), 3)
eta <- 0.3 + 0.9 * d$a - 0.5 * d$b + 0.4 * shared
d$normal <- round(eta + rnorm(n), 3)
d$binomial <- rbinom(n, 1, plogis(eta))
d$poisson <- rpois(n, exp(eta))
d$gamma <- round(rgamma(n, 4, 4 / exp(eta)), 4)

new <- rbind(c(1, 0.5, 0.2, 0), c(1, -2, 0.9, 1))
answers <- function(fit) {
  cr2 <- vcovCR(fit, d$g, type = "CR2")
  htz <- function(rows) {
    test <- Wald_test(fit, constrain_zero(rows), cr2, test = "HTZ")
    c(test$Fstat, test$df_denom, test$p_val)
  }
  tests <- coef_test(fit, cr2)
  df <- apply(new, 1, function(row) Wald_test(fit, t(row), cr2, test = "HTZ")$df_denom)
  lower <- c(new %*% coef(fit)) - qt(0.975, df) * sqrt(diag(new %*% as.matrix(cr2) %*% t(new)))
  list(
    cr1 = unname(vcovCL(fit, d$g, type = "HC1")), cr2 = unname(as.matrix(cr2)),
    df = tests$df_Satt, p_value = tests$p_Satt, two = htz(2:3), slopes = htz(2:4),
    lower = lower
  )
}

cases <- list()
for (last in c("c", "own")) {
  model <- function(y) reformulate(c("a", "b", last), y)
  converged <- function(y, family) {  # glm keeps the weights of its last step but one
    fit <- glm(model(y), family, d)
    for (i in 1:30) fit <- glm(model(y), family, d, start = coef(fit))
    fit
  }
  cases[[last]] <- lapply(list(
    ols = lm(model("normal"), d),
    weighted = lm(model("normal"), d, weights = w),
    binomial = converged("binomial", binomial()),
    poisson = converged("poisson", poisson()),
    gamma = converged("gamma", Gamma("log"))
  ), answers)
}
fixed <- lm(normal ~ a + b + factor(g), d)
tests <- coef_test(fixed, vcovCR(fixed, d$g, type = "CR2"))
write_json(
  list(data = d, new = new, cases = cases, fixed_effects = list(se = tests$SE, df = tests$df_Satt)),
  "clusters.json", digits = 12, dataframe = "columns"
)
