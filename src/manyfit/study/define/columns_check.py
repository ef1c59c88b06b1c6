"""A misspelt term in the table or the target should not cost a run."""

from collections.abc import Iterator

from manyfit.core.checks import check_choice
from manyfit.estimators.settings import within
from manyfit.study.define.definition import Definition
from manyfit.study.measures.performance import parse_column
from manyfit.study.measures.summary import GROUPS


def check_terms(study: Definition, terms: Iterator[str]) -> None:
    """``terms`` yields what the study will record. Later ones cost a trace, so take few."""
    known = {"", *GROUPS}
    target = [study.target["measure"]] if study.target else []
    for place, columns in ("table", study.table), ("target", target):
        for term in (parse_column(column, study.estimators).term for column in columns):
            with within(place):
                while term not in known and (found := next(terms, None)) is not None:
                    known.add(found)
                if term not in known:
                    check_choice("term", term, sorted(known - {""}))
