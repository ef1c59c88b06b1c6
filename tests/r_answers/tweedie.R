# Rscript tests/r_answers/tweedie.R > tests/r_answers/tweedie.json
library(statmod)
set.seed(1)
n <- 40
x <- cbind(1, round(rnorm(n), 3), round(runif(n), 3))
weights <- round(runif(n, 0.5, 2), 2)
offset <- round(runif(n, -0.3, 0.3), 2)
mu <- drop(exp(x %*% c(0.2, 0.5, -0.4) + offset))
y <- round(mgcv::rTweedie(mu, p = 1.5, phi = 1.2), 4)

fits <- lapply(c(1, 1.001, 1.2, 1.5, 1.9), function(power) {
  fit <- glm(y ~ x - 1, tweedie(power, 0), weights = weights, offset = offset,
             control = glm.control(1e-15, 200))
  fit <- update(fit, start = coef(fit))  # so that the weights are taken at the estimate
  report <- summary(fit)
  phi <- deviance(fit) / n / weights
  rows <- function(i) mgcv::ldTweedie(y[i], fitted(fit)[i], p = power, phi = phi[i])[1]
  list(power = power, coef = unname(coef(fit)), se = unname(coef(report)[, 2]),
       deviance = deviance(fit), dispersion = report$dispersion,
       loglik = if (power > 1.1) sum(sapply(seq_len(n), rows)) else NA)
})

density <- expand.grid(y = c(0, 0.01, 1.3, 2, 40), power = c(1.02, 1.3, 1.7, 1.98),
                       dispersion = c(0.002, 0.1, 1, 30))
density$log <- mapply(function(y, power, dispersion) mgcv::ldTweedie(y, 2, power, dispersion)[1],
                      density$y, density$power, density$dispersion)
cat(jsonlite::toJSON(list(x = x, y = y, weights = weights, offset = offset, fits = fits,
                          density = density), digits = 12, auto_unbox = TRUE, na = "null",
                     dataframe = "columns"), "\n")
