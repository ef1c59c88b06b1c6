"""A case-control association scan: a logistic regression for each of 20,000 genetic variants."""

import warnings

import numpy as np
import pandas as pd

import manyfit as mf

rng = np.random.default_rng(0)
people, variants, UNCALLED = 1500, 20_000, -9
frequency = np.exp(rng.uniform(np.log(0.0005), np.log(0.5), variants))  # most are rare
causal = np.flatnonzero(frequency > 0.2)[:3]
genotypes = rng.binomial(2, frequency[:, None], (variants, people)).astype(np.int8)

age, sex = rng.normal(55, 8, people), rng.integers(2, size=people)
covariates = np.column_stack([np.ones(people), age, sex])
risk = -4 + 0.03 * age + 0.2 * sex + 0.6 * genotypes[causal].sum(axis=0)
case = rng.logistic(size=people) < risk
genotypes[rng.integers(100, size=genotypes.shape, dtype=np.int8) == 0] = UNCALLED

gaps = {"missing": "mean", "missing_code": UNCALLED}
with warnings.catch_warnings(action="ignore", category=mf.FitWarning):  # they are counted below
    table = mf.scan(mf.IWLS("binomial"), covariates, case, genotypes, **gaps).tidy()
print(table.value_counts("status").to_string(), end="\n\n")

# A rare variant seen only in cases, or only in controls, has no finite maximum. Firth's has one.
separated = table.index[table.status == "NO_FINITE_MLE"]
again = mf.scan(mf.Firth("binomial"), covariates, case, genotypes[separated], **gaps).tidy()
table = pd.concat([table.drop(separated), again.assign(term=separated)])

table["p_adjusted"] = mf.adjust_p_values(table.p_value, "bonferroni")
print(table.nsmallest(5, "p_value").to_string(index=False, float_format="{:.3g}".format))
print(f"\nThe variants with a true effect, of 0.6, are {causal.tolist()}.")
