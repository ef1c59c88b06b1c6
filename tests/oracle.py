"""Bayes-weighted fits by plain reweighting in NumPy and SciPy, sharing no code with the package."""

import numpy as np
from scipy import optimize, special, stats

LINKS = {  # the mean, and its derivative
    "identity": (lambda eta: eta, np.ones_like),
    "log": (np.exp, np.exp),
    "inverse": (lambda eta: 1 / eta, lambda eta: -1 / eta**2),
    "logit": (special.expit, lambda eta: special.expit(eta) * special.expit(-eta)),
    "probit": (special.ndtr, stats.norm.pdf),
}
THETA = 1.5
FAMILIES = {  # the variance, and the unit deviance
    "gaussian": (np.ones_like, lambda y, mu: (y - mu) ** 2),
    "gamma": (np.square, lambda y, mu: 2 * (y / mu - 1 - np.log(y / mu))),
    "inverse_gaussian": (lambda mu: mu**3, lambda y, mu: (y - mu) ** 2 / (y * mu**2)),
    "poisson": (lambda mu: mu, lambda y, mu: 2 * special.kl_div(y, mu)),
    "binomial": (
        lambda mu: mu * (1 - mu),
        lambda y, mu: 2 * (special.rel_entr(y, mu) + special.rel_entr(1 - y, 1 - mu)),
    ),
    "negative_binomial": (
        lambda mu: mu + mu**2 / THETA,
        lambda y, mu: 2 * (special.rel_entr(y, mu) - special.rel_entr(y + THETA, mu + THETA)),
    ),
}


def biwls(family, link, x, y, start, df, labels=None, weights=1.0, offset=0.0, scale=None):
    """The coefficients, ν, s² and HC3 standard errors."""
    (n, p), (mean, slope), (variance, deviance) = x.shape, LINKS[link], FAMILIES[family]
    group = np.arange(n) if labels is None else np.unique(labels, return_inverse=True)[1]
    size = np.bincount(group)

    def totals(coef):
        return np.bincount(group, weights * deviance(y, mean(x @ coef + offset)))

    def bayes(d, df, s2):
        return np.ones_like(d) if df == np.inf else (df + size) / (df + d / s2)

    def root(d, df):
        excess = lambda t: bayes(d, df, np.exp(t)) @ d / np.exp(t) - (n - p)  # noqa: E731
        return scale or np.exp(optimize.brentq(excess, -40, 40, xtol=1e-14))

    def evidence(d, df):
        s2 = root(d, df)
        if df == np.inf:
            return -n / 2 * np.log(2) - d.sum() / (2 * s2) - (n - p) / 2 * np.log(s2)
        terms = special.gammaln((df + size) / 2) - special.gammaln(df / 2) - size / 2 * np.log(df)
        return (terms - (df + size) / 2 * np.log1p(d / (df * s2))).sum() - (n - p) / 2 * np.log(s2)

    def reweight(coef, df):
        for _ in range(5000):
            d, eta = totals(coef), x @ coef + offset
            s2, mu = root(d, df), mean(eta)
            u, w = bayes(d, df, s2)[group], weights * slope(eta) ** 2 / variance(mu)
            step = np.linalg.solve(x.T * (w * u) @ x, x.T @ (w * u * (y - mu) / slope(eta)))
            coef = coef + step
            if np.abs(step).max() < 1e-12:
                break
        return coef, s2, u, w

    if df == "auto":
        start = reweight(start, 4)[0]
        df = max([2, 4, 8, 16, np.inf], key=lambda df: evidence(totals(start), df))
    coef, s2, u, w = reweight(start, df)

    def scores(eta):
        """Each row's term, when only that row moves within its group."""
        mu, own = mean(eta), weights * deviance(y, mean(x @ coef + offset))
        d = totals(coef)[group] - own + weights * deviance(y, mu)
        u = 1 if df == np.inf else (df + size[group]) / (df + d / s2)
        return u * weights * (y - mu) * slope(eta) / variance(mu)

    eta = x @ coef + offset
    bread = np.linalg.inv(x.T * (scores(eta - 1e-5) - scores(eta + 1e-5)) @ x / 2e-5)
    cov = bread @ (x.T * (scores(eta) / (1 - leverage(x, w * u))) ** 2 @ x) @ bread
    return coef, df, s2, np.sqrt(np.diag(cov))


def leverage(x, weights):
    return np.sum(np.linalg.qr(x * np.sqrt(weights)[:, None])[0] ** 2, axis=1)


def centred_scores(family, link, x, y, coef, weights, df=4):
    """Each row's term in the estimating equations for counts, summed over the whole support."""
    (mean, slope), (variance, deviance) = LINKS[link], FAMILIES[family]
    terms = []
    for eta, response, w in zip(x @ coef, y, weights, strict=True):
        mu = mean(eta)
        law = {
            "poisson": lambda mu, w: stats.poisson(w * mu),
            "binomial": lambda mu, w: stats.binom(int(w), mu),
            "negative_binomial": lambda mu, w: stats.nbinom(w * THETA, THETA / (THETA + mu)),
        }[family](mu, w)
        counts = np.arange(law.isf(1e-14) + 1)
        values = np.append(counts / w, response)
        weighted = (df + 1) / (df + w * deviance(values, mu)) * (values - mu)
        terms.append(
            (weighted[-1] - law.pmf(counts) @ weighted[:-1]) * w * slope(eta) / variance(mu)
        )
    return np.array(terms)[:, None] * x
