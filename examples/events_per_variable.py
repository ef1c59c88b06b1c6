"""How many events does a logistic model need for each predictor?

Five predictors, 250 rows, and events that are more or less rare. With few, maximum likelihood
exaggerates the coefficients, and its predictions for new rows are too extreme: their calibration
slope is below 1. Firth's correction removes the bias, but only part of the overfitting.
"""

import manyfit as mf

INTERCEPTS = {3: -3.16, 5: -2.56, 10: -1.64, 20: -0.49}  # that give so many events per variable

study = mf.Study(
    mf.scenarios.Regression(coef=["$baseline", 0.8, 0.5, 0.3, 0, 0], n=250, family="binomial"),
    {"ML": mf.IWLS("binomial"), "Firth": mf.Firth("binomial")},
    grid={"epv": {epv: {"baseline": value} for epv, value in INTERCEPTS.items()}},
    test_set=1000,
    replications=1000,
    labels={"epv": "Events per variable", "ML": "Maximum likelihood"},
)

if __name__ == "__main__":
    results = study.run()
    print(results.table(["bias:x1", "median:calibration_slope", "auc", "brier", "failure_rate"]))
    results.plot("median:calibration_slope", x="epv", path="events_per_variable.png")
