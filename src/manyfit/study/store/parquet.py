"""Chunks as Parquet files. docs/storage.md describes the columns, which version 1 fixes."""

import json
import zlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manyfit.study.measures.summary import Summary, SummaryKey
from manyfit.study.run.replication import Replicates

_SEAL = b"manyfit-crc32:"
_KEY_COLUMNS = ("variable", "estimator", "other", "term")
_MOMENT_COLUMNS = ("count", "mean", "squares", "common_count", "common_mean", "common_squares")


def _checksum(content: bytes) -> tuple[slice, bytes]:
    """Where the file keeps its checksum, and the CRC-32 of all its other bytes."""
    at, view = content.rindex(_SEAL) + len(_SEAL), memoryview(content)
    return slice(at, at + 8), b"%08x" % zlib.crc32(view[at + 8 :], zlib.crc32(view[:at]))


def _file(columns: dict[str, Any], about: dict[str, Any], **options: Any) -> bytes:
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pq.ParquetWriter(sink, table.schema, store_schema=False, **options) as writer:
        writer.write_table(table, row_group_size=2**26)
        writer.add_key_value_metadata({"manyfit": json.dumps(about), "checksum": _SEAL + b"0" * 8})
    content = sink.getvalue().to_pybytes()
    place, checksum = _checksum(content)
    return content[: place.start] + checksum + content[place.stop :]


def about(content: bytes) -> dict[str, Any] | None:
    """What a chunk says of itself, or None if it is damaged."""
    if content.rfind(_SEAL) < 0:
        return None
    place, checksum = _checksum(content)
    if content[place] != checksum:
        return None
    return json.loads(pq.read_metadata(pa.BufferReader(content)).metadata[b"manyfit"])


def _read(content: bytes, columns: Any = None) -> tuple[pa.Table, dict[str, Any]]:
    file = pq.ParquetFile(pa.BufferReader(content))
    return file.read(columns, use_threads=False), json.loads(file.metadata.metadata[b"manyfit"])


def long_form(estimates: Replicates) -> dict[str, np.ndarray]:
    """A row for each term and replication. Terms are given by their positions."""
    terms, count = estimates.estimate.shape
    se = np.full((terms, count), np.nan)
    se[: len(estimates.se)] = estimates.se
    df = np.full((terms, count), np.nan)
    df[: len(estimates.se) if estimates.df.ndim == 2 else terms] = estimates.df
    return {
        "replication": np.tile(np.arange(estimates.first, estimates.stop), terms),
        "term": np.arange(terms, dtype=np.int32).repeat(count),
        "estimate": estimates.estimate.ravel(),
        "se": se.ravel(),
        "truth": estimates.truth.ravel(),
        "df_interval": df.ravel(),
        "status": np.tile(estimates.status, terms),
    }


def pack_estimates(name: str, cell: str, estimator: str, estimates: Replicates) -> bytes:
    columns: dict[str, Any] = long_form(estimates)
    same = np.zeros_like(columns["term"])
    columns["term"] = pa.DictionaryArray.from_arrays(columns["term"], estimates.terms)
    labels = {
        "cell": pa.DictionaryArray.from_arrays(same, [cell]),
        "estimator": pa.DictionaryArray.from_arrays(same, [estimator]),
    }
    described = {"stop": estimates.stop, "terms": estimates.terms, "p": len(estimates.se)}
    if estimates.df.ndim == 2:
        described["df_by_term"] = True
    return _file(
        labels | columns,
        {"name": name, "first": estimates.first} | described,
        use_dictionary=[*labels, "term", "truth", "df_interval", "status"],
        column_encoding={"replication": "DELTA_BINARY_PACKED"},
        write_statistics=False,
    )


def unpack_estimates(content: bytes) -> Replicates:
    table, said = _read(content, ["estimate", "truth", "se", "df_interval", "status"])
    estimate, truth, se, df, status = (
        column.to_numpy().reshape(len(said["terms"]), -1) for column in table.columns
    )
    terms = tuple(said["terms"])
    df = df[: said["p"]] if said.get("df_by_term") else df[0]
    return Replicates(said["first"], terms, estimate, truth, se[: said["p"]], df, status[0])


def pack_summary(name: str, first: int, summary: Summary) -> bytes:
    """A row per key. Moments fill some rows, and tallies, as lists, the others."""
    keys, tallies = [*summary.keys, *summary.tallies], summary.tallies.values()
    moments = np.pad(summary.moments.reshape(6, -1), ((0, 0), (0, len(tallies))))
    offsets = np.cumsum([0] * (len(summary.keys) + 1) + [len(codes) for codes, _ in tallies])
    lists = np.hstack([np.vstack(tally) for tally in tallies])
    columns: dict[str, Any] = dict(zip(_KEY_COLUMNS, zip(*keys, strict=True), strict=True))
    columns |= dict(zip(_MOMENT_COLUMNS, moments, strict=True))
    for column, values in zip(("codes", "tally", "common_tally"), lists, strict=True):
        columns[column] = pa.ListArray.from_arrays(offsets.astype(np.int32), values)
    said = {"name": name, "first": first, "stop": first + summary.replications}
    return _file(columns, said, write_statistics=False)


def unpack_summary(content: bytes) -> Summary:
    table, said = _read(content)
    keys = list(map(SummaryKey, *(table[column].to_pylist() for column in _KEY_COLUMNS)))
    count = [key.variable for key in keys].index("status")
    moments = np.array([table[column].to_numpy()[:count] for column in _MOMENT_COLUMNS])
    lists = [table[column][count:].to_numpy() for column in ("codes", "tally", "common_tally")]
    tallies = {
        key: (codes, np.array(counts))
        for key, codes, *counts in zip(keys[count:], *lists, strict=True)
    }
    replications = said["stop"] - said["first"]
    return Summary(replications, tuple(keys[:count]), moments.reshape(2, 3, -1), tallies)
