"""One cell of each example study. As a script, it writes their data for r_answers/examples.R."""

import runpy
import sys
from pathlib import Path

import pandas as pd

from manyfit.study.define.binding import Binder

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
REPLICATIONS = 40
CELLS = {
    "events_per_variable": {"epv": 5},
    "propensity_weighting": {"strength": 1},
    "few_clusters": {"clusters": 6},
    "missing_data": {"missing": "MAR", "share": 0.3},
}


def one_cell(name):
    study = runpy.run_path(str(EXAMPLES / f"{name}.py"))["study"]
    grid = {
        factor: {level: study.grid[factor][level]}
        if isinstance(study.grid[factor], dict)
        else [level]
        for factor, level in CELLS[name].items()
    }
    return study.replace(grid=grid, replications=REPLICATIONS)


if __name__ == "__main__":
    for name in CELLS:
        (setup,) = Binder(one_cell(name)).setups()
        frames = [
            part.frame(setup.source.terms).assign(replication=number, test=int(part is not sample))
            for number, sample in enumerate(setup.samples(range(REPLICATIONS)))
            for part in filter(None, [sample, sample.test])
        ]
        pd.concat(frames).to_csv(Path(sys.argv[1]) / f"{name}.csv", index=False)
