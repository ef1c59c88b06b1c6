# Rscript tests/r_answers/nested.R > tests/r_answers/nested.json
suppressMessages(library(MASS))
set.seed(3)
n <- 36
d <- data.frame(x = round(runif(n, 0.2, 2), 2), g = rep(c("a", "b", "c"), 12),
                h = rep(c("u", "v"), each = 18))
mu <- with(d, exp(1 + 0.4 * x + 0.5 * (g == "b")))
d$count <- rnbinom(n, mu = mu, size = 3)
d$amount <- round(rgamma(n, 6, 6 / mu), 2)
d$zeros <- ifelse(d$g == "c", 0, d$count)
d$nested <- ifelse(d$g == "c", "c", ifelse(d$g == "a" & d$h == "u", "a1", paste0(d$g, 2)))
control <- glm.control(1e-10, 500)

answers <- function(formula, family, epsilon = 1e-10) {
  control <- glm.control(epsilon, 500)  # any tighter, and glm would miss aliased columns
  fit <- suppressWarnings(glm(formula, family, d, control = control))
  without_g <- suppressWarnings(update(fit, . ~ . - g - x:g, family = family))
  fixed <- family$family == "poisson"
  table <- suppressWarnings(anova(fit, test = if (fixed) "Chisq" else "F"))
  list(anova = unname(as.matrix(table)[, c(1:4, ncol(table))]), dispersion = summary(fit)$dispersion,
       fall = deviance(without_g) - deviance(fit), null_fall = fit$null.deviance - deviance(fit),
       score = suppressWarnings(anova(without_g, fit, test = "Rao"))$Rao[2])
}
theta <- function() {
  fit <- function(terms) suppressWarnings(glm.nb(reformulate(terms, "count"), d, control = control))
  full <- fit(c("x", "g", "x:g"))
  list(ratio = full$twologlik - fit("x")$twologlik,
       anova = unname(as.matrix(suppressWarnings(anova(full)))))
}
cat(jsonlite::toJSON(list(
  data = d,
  poisson = answers(count ~ x * g, poisson()),
  gaussian = answers(amount ~ x * g, gaussian()),
  gamma_identity = answers(amount ~ x * g, Gamma("identity"), 1e-15),
  zeros = answers(zeros ~ x * g, poisson()),
  aliased = unname(as.matrix(suppressWarnings(
    anova(glm(zeros ~ g + nested, poisson(), d, control = control), test = "Chisq")))),
  theta = theta()
), digits = 10, auto_unbox = TRUE, na = "null", dataframe = "columns"), "\n")
