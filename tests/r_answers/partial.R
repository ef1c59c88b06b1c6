# Makes partial.json: Rscript partial.R, from this folder.
# Seeded designs with empty cells, nesting and separation, and R's fit of each reduced problem.
library(jsonlite)
library(sandwich)
set.seed(15)
n <- 36
control <- glm.control(epsilon = 1e-14, maxit = 200)
families <- list(
  gaussian = gaussian(), gamma = Gamma("log"), poisson = poisson(), binomial = binomial()
)
draw <- function(values) factor(sample(values, n, TRUE), values)
number <- function() round(rnorm(n), 1)

# Each has eight columns, so that all of a family's cases make one batch.
designs <- list(
  empty_cell = function() {
    a <- draw(1:2); b <- draw(1:3)
    a[b == sample(3, 1)] <- sample(2, 1)
    list(x = model.matrix(~ a * b + number() + I(number())), level = b)
  },
  nested = function() {
    site <- draw(1:5); region <- site %in% sample(5, 2)
    list(x = model.matrix(~ region + site + number() + I(number())), level = site)
  },
  sum = function() {
    g <- draw(1:4); u <- number(); v <- number()
    list(x = model.matrix(~ g + u + v + I(u - 2 * v) + number()), level = g)
  },
  slopes = function() {
    g <- draw(1:3)
    list(x = model.matrix(~ g * number() + I(number()) + I(number() + 1)), level = g)
  }
)

response <- function(family, x, level, zeros) {
  eta <- drop(x %*% rnorm(8, sd = 0.25))
  y <- switch(family,
    gaussian = round(eta + rnorm(n), 2), gamma = round(rgamma(n, 5, 5 / exp(eta)), 2) + 0.01,
    poisson = rpois(n, 2 * exp(eta)), binomial = rbinom(n, 1, plogis(eta))
  )
  if (family %in% c("poisson", "binomial")) {
    if (zeros > 0) y[level == sample(levels(level), 1)] <- 0
    if (zeros > 1) y[level == sample(levels(level), 1)] <- if (family == "binomial") 1 else 0
  }
  y
}

reduced <- function(family, x, y) {
  fit <- function(rows) {
    decomposed <- qr(x[rows, , drop = FALSE])
    kept <- sort(decomposed$pivot[seq_len(decomposed$rank)])
    own <- x[rows, kept, drop = FALSE]
    model <- suppressWarnings(glm(y[rows] ~ own - 1, families[[family]], control = control))
    list(model = model, kept = kept)
  }
  whole <- fit(rep(TRUE, n))
  aside <- family %in% c("poisson", "binomial") & abs(fitted(whole$model) - y) < 1e-9 & y <= 1
  if (family == "poisson") aside <- aside & y == 0
  if (all(aside)) return(NULL)
  rest <- fit(!aside)
  model <- rest$model
  # Where glm's own limit leaves the split in doubt, there is no answer to compare with.
  if (!model$converged || max(abs(model$linear.predictors)) > 12) return(NULL)
  null <- MASS::Null(t(x[!aside, , drop = FALSE]))
  if (!ncol(null) || max(hatvalues(model)) > 0.999) return(NULL)
  spread <- function(values) {
    replace(replace(numeric(8), rest$kept, values), rowSums(abs(null)) > 1e-8, NA)
  }
  by_row <- function(values, others) replace(others, !aside, values)
  list(
    x = unname(x[, ]), y = y, aside = unname(aside), coef = spread(coef(model)),
    se = spread(sqrt(diag(vcov(model)))), hc3 = spread(sqrt(diag(vcovHC(model, "HC3")))),
    deviance = deviance(model), df_resid = df.residual(model),
    dispersion = summary(model)$dispersion, fitted = by_row(fitted(model), y),
    pearson = by_row(residuals(model, "pearson"), numeric(n)),
    cooks = by_row(cooks.distance(model), rep(NA, n)), aic = AIC(whole$model),
    null_deviance = deviance(glm(y ~ 1, families[[family]], control = control))
  )
}

answers <- sapply(names(families), simplify = FALSE, function(family) {
  cases <- list()
  while (length(cases) < 12) {
    design <- designs[[sample(length(designs), 1)]]()
    y <- response(family, design$x, design$level, zeros = length(cases) %% 3)
    if (!is.null(case <- reduced(family, design$x, y))) cases[[length(cases) + 1]] <- case
  }
  cases
})
write_json(answers, "partial.json", digits = I(11), auto_unbox = TRUE, na = "null")
