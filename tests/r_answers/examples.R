# Writes examples.json: one cell of each example study, on the very data that manyfit draws.
# Run from this folder, with manyfit installed: Rscript examples.R
library(brglm2)
library(clubSandwich)
library(geepack)
library(mice)
set.seed(1)
folder <- tempdir()
# R's own library path could give Python the wrong libpython.
stopifnot(system2("python", c("../example_cells.py", folder), env = "LD_LIBRARY_PATH=") == 0)

# `analyse` gives a named vector for each estimator. The result has their values by replication.
over_replications <- function(name, analyse) {
  data <- read.csv(file.path(folder, paste0(name, ".csv")))
  each <- lapply(split(data, data$replication), analyse)
  sapply(names(each[[1]]), simplify = FALSE, function(estimator) {
    as.list(as.data.frame(do.call(rbind, lapply(each, `[[`, estimator))))
  })
}
wald <- function(fit, term, cov = vcov(fit), df = df.residual(fit)) {
  c(estimate = coef(fit)[[term]], se = sqrt(cov[term, term]), df = df)
}

events_per_variable <- function(data) {
  test <- data[data$test == 1, ]
  scored <- function(...) {
    fit <- glm(y ~ x1 + x2 + x3 + x4 + x5, binomial, data[data$test == 0, ], epsilon = 1e-12, ...)
    eta <- predict(fit, test)
    events <- test$y == 1
    c(
      wald(fit, "x1", df = 1e300),
      calibration_slope = coef(glm(test$y ~ eta, binomial, epsilon = 1e-12))[[2]],
      auc = mean(outer(eta[events], eta[!events], ">")),
      brier = mean((test$y - plogis(eta))^2)
    )
  }
  list(ML = scored(), Firth = scored(method = "brglmFit", type = "AS_mean"))
}

propensity_weighting <- function(data) {
  score <- fitted(glm(treatment ~ x1 + x2, binomial, data, epsilon = 1e-12))
  data$w <- ifelse(data$treatment == 1, 1 / score, 1 / (1 - score))
  weighted <- lm(y ~ treatment, data, weights = w)
  list(
    Crude = wald(lm(y ~ treatment, data), "treatment"),
    Adjusted = wald(lm(y ~ treatment + x1 + x2, data), "treatment"),
    Weighted = wald(weighted, "treatment", sandwich::vcovHC(weighted, "HC0"))
  )
}

few_clusters <- function(data) {
  fit <- lm(y ~ x1 + treatment, data)
  cr2 <- vcovCR(fit, data$cluster, "CR2")
  gee <- geeglm(
    y ~ x1 + treatment, data = data, id = cluster, corstr = "exchangeable",
    control = geese.control(epsilon = 1e-10, maxit = 200)
  )
  list(
    Naive = wald(fit, "treatment"),
    CR2 = wald(fit, "treatment", as.matrix(cr2), coef_test(fit, cr2)$df_Satt[3]),
    GEE = wald(gee, "treatment", df = 1e300)
  )
}

missing_data <- function(data) {
  imputed <- mice(data[c("y", "x1", "x2")], m = 100, method = "norm", maxit = 1, printFlag = FALSE)
  pooled <- pool(with(imputed, lm(y ~ x1 + x2)))$pooled[2, ]
  list(
    "Complete cases" = wald(lm(y ~ x1 + x2, data), "x1"),
    Imputation = c(estimate = pooled$estimate, se = sqrt(pooled$t), df = pooled$df, between = pooled$b)
  )
}

examples <- c("events_per_variable", "propensity_weighting", "few_clusters", "missing_data")
answers <- sapply(examples, function(name) over_replications(name, get(name)), simplify = FALSE)
jsonlite::write_json(answers, "examples.json", digits = I(10))
