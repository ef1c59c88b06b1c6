"""What computed a cell's results, and how much it takes to be sure that today's code is the same.

A fingerprint of the traced program settles it, but only under the libraries that traced it. Under
others, a digest of the source tells an upgrade from an edit, and stored results are computed again.
"""

from collections.abc import Collection
from enum import Enum
from functools import cache
from importlib.metadata import version
from typing import Any

from manyfit.batch.code.identity import Code

Stamp = dict[str, Any]


class Verdict(Enum):
    SAME = "nothing that it depends on has changed"
    SAMPLE = "only JAX has changed, which a few replications would show"
    UNKNOWN = "only the results can tell"
    EDITED = "the user's code computes something else"


@cache
def _versions() -> Stamp:
    return {name: version(name) for name in ("manyfit", "jax")}


def stamp(code: Code, source: str | None, varying: Collection[str]) -> Stamp:
    """For a part of a study with this code of the user's. ``varying`` are numeric factors."""
    if not code:
        return _versions()
    return _versions() | {
        # A factor that gains a second level becomes an input of the program, and not a constant.
        "inputs": sorted(varying),
        "program": code[0].digest,
        "source": source,
    }


def programs(stamps: dict[str, Any]) -> dict[str, str]:
    """The fingerprints among a cell's stamps, by their places in the study."""
    parts = {f"estimators.{name}": each for name, each in stamps.get("estimators", {}).items()}
    parts = {"the scenario": stamps.get("scenario", {})} | parts
    return {place: each["program"] for place, each in parts.items() if "program" in each}


def compare(stored: Stamp | None, now: Stamp) -> Verdict:
    if stored is None or stored["manyfit"] != now["manyfit"]:
        return Verdict.UNKNOWN
    same_jax = stored["jax"] == now["jax"]
    if stored.get("program") == now.get("program"):
        return Verdict.SAME if same_jax else Verdict.SAMPLE
    same_source = now.get("source") is not None and stored.get("source") == now["source"]
    if same_jax and stored.get("inputs") == now.get("inputs"):
        # The same source can read a file, or round its constants otherwise on another machine.
        return Verdict.UNKNOWN if same_source else Verdict.EDITED
    return Verdict.SAMPLE if same_source else Verdict.UNKNOWN
