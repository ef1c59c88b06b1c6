"""Problems with outside answers: those in cases/, and more where MANYFIT_REFERENCE points."""

import json
import os
from pathlib import Path

import numpy as np

import manyfit as mf

STATUSES = {
    "ok": mf.Status.OK,
    "boundary": mf.Status.BOUNDARY,
    "separated": mf.Status.NO_FINITE_MLE,
    "no_finite_mle": mf.Status.NO_FINITE_MLE,
    "rank_deficient": mf.Status.RANK_DEFICIENT,
    "invalid_response": mf.Status.INVALID_DATA,
}


def cases(*kinds):
    """The cases of these model kinds, by name, with arrays in place of lists."""
    folders = [Path(__file__).parent / "cases"]
    if outside := os.environ.get("MANYFIT_REFERENCE"):
        folders.append(Path(outside))
    found = {}
    for path in sorted(path for folder in folders for path in folder.glob("*.json")):
        case = json.loads(path.read_text())
        if case["model"]["kind"] in kinds:
            for key in ("X", "y", "weights", "offset"):
                case[key] = None if case[key] is None else np.array(case[key], float)
            found[case["name"]] = case
    return found


def glm_estimator(case):
    model = case["model"]
    if model["kind"] == "glm":
        return mf.IWLS(model["family"], model["link"], theta=model.get("theta"))
    return mf.OLS() if model["kind"] == "ols" else mf.WLS("gaussian")


def assert_matches(case, status, got):
    """The status, and every number in ``got`` that the case has an answer for."""
    assert mf.Status(int(status)) == STATUSES[case["expect"]["status"]]
    for key in got.keys() & case["expect"].keys():
        np.testing.assert_allclose(
            got[key],
            case["expect"][key],
            rtol=case["rtol"],
            atol=case["atol"].get(key, 0),
            err_msg=key,
        )
