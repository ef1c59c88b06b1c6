"""How many subjects does a Poisson regression need? The example in G*Power's manual.

The base rate is 0.85, the rate ratio 1.3, and half the subjects are exposed. For a one-sided 5%
Wald test with power 0.95, Demidenko's formula gives N = 649, where simulation gives 0.9493.
"""

import math

import manyfit as mf
from manyfit.scenarios import Binary, Regression

scenario = Regression(coef=[math.log(0.85), math.log(1.3)], design=Binary(0.5), family="poisson")
found = mf.sample_size(scenario, mf.IWLS("poisson"), "x1", power=0.95, alternative="greater")

for trial in found.trials:
    print(f"n = {trial.n:>4}: power {trial.power:.4f} in {trial.replications:,} replications")
print(found)
