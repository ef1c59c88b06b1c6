"""Chunks as Parquet files. docs/storage.md describes the columns, which a version fixes."""

import json
import zlib
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from manyfit.study.measures.messages import Message
from manyfit.study.measures.summary import Summary, SummaryKey
from manyfit.study.run.records import Replicates

VERSION = 2
_SEAL = b"manyfit-crc32:"
_OWN_INFERENCE = ("lower", "upper", "p_value")
_NUMBERS = ("estimate", "se", "truth", "df_interval")
_OPTIONAL = (*_OWN_INFERENCE, "seconds")
_ROWS_PER_PAGE = 2**17
_KEY_COLUMNS = ("variable", "estimator", "other", "term")
_MOMENT_COLUMNS = ("count", "mean", "squares", "common_count", "common_mean", "common_squares")


def _checksum(content: bytes | bytearray) -> tuple[slice, bytes]:
    """Where the file keeps its checksum, and the CRC-32 of all its other bytes."""
    at, view = content.rindex(_SEAL) + len(_SEAL), memoryview(content)
    return slice(at, at + 8), b"%08x" % zlib.crc32(view[at + 8 :], zlib.crc32(view[:at]))


def _file(columns: dict[str, Any], about: dict[str, Any], **options: Any) -> bytes:
    table, sink, about = pa.table(columns), pa.BufferOutputStream(), about | {"version": VERSION}
    with pq.ParquetWriter(sink, table.schema, store_schema=False, **options) as writer:
        writer.write_table(table, row_group_size=2**26)
        writer.add_key_value_metadata({"manyfit": json.dumps(about), "checksum": _SEAL + b"0" * 8})
    content = bytearray(sink.getvalue())
    place, checksum = _checksum(content)
    content[place] = checksum
    return cast(bytes, content)  # another copy would cost a tenth of the whole


def about(content: bytes) -> dict[str, Any] | None:
    """What a chunk says of itself, or None if it is damaged."""
    if content.rfind(_SEAL) < 0:
        return None
    place, checksum = _checksum(content)
    if content[place] != checksum:
        return None
    return json.loads(pq.read_metadata(pa.BufferReader(content)).metadata[b"manyfit"])


def _open(content: bytes) -> tuple[pq.ParquetFile, dict[str, Any]]:
    file = pq.ParquetFile(pa.BufferReader(content))
    return file, json.loads(file.metadata.metadata[b"manyfit"])


def _numbers(estimates: Replicates) -> dict[str, np.ndarray]:
    """A value for each term and replication, in every column of floats that it has."""

    def column(values: np.ndarray) -> np.ndarray:
        if values.ndim == 1:
            return np.tile(values, len(estimates.terms))
        if quantities := len(estimates.terms) - len(values):
            values = np.pad(values, ((0, quantities), (0, 0)), constant_values=np.nan)
        return values.ravel()

    arrays = estimates.arrays | {"df_interval": estimates.df}
    names = (name for name in _NUMBERS + _OPTIONAL if name in arrays)
    return {name: column(np.asarray(arrays[name], float)) for name in names}


def _coded(estimates: Replicates, messages: dict[int, str]) -> tuple[np.ndarray, list[str]]:
    """Each row's place among the distinct messages, or -1, and those messages."""
    places = {text: i for i, text in enumerate(dict.fromkeys(messages.values()))}
    codes = np.full(len(estimates.status), -1, np.int32)
    codes[[number - estimates.first for number in messages]] = [
        places[text] for text in messages.values()
    ]
    return np.tile(codes, len(estimates.terms)), list(places)


def _places(estimates: Replicates) -> dict[str, np.ndarray]:
    terms, count = estimates.estimate.shape
    return {
        "replication": np.tile(np.arange(estimates.first, estimates.stop), terms),
        "term": np.arange(terms, dtype=np.int32).repeat(count),
    }


def long_form(estimates: Replicates, timed: bool = False) -> dict[str, np.ndarray]:
    """A row for each term and replication. Terms are given by their positions.

    Columns that it has nothing for are left out, and so are times, which no two runs share.
    """
    numbers = _numbers(estimates)
    columns = _places(estimates) | {name: numbers.pop(name) for name in _NUMBERS}
    columns["status"] = np.tile(estimates.status, len(estimates.terms))
    columns |= {name: values for name, values in numbers.items() if timed or name != "seconds"}
    if estimates.errors or estimates.warnings:
        for name, messages in ("error", estimates.errors), ("warning", estimates.warnings):
            codes, texts = _coded(estimates, messages)
            columns[name] = np.array([*texts, np.nan], object)[codes]
    return columns


def _array(values: np.ndarray, known: np.ndarray | None = None) -> pa.Array:
    """In place, and null where it is not ``known``. ``pa.array`` would first import pandas."""
    bits = None if known is None else pa.py_buffer(np.packbits(known, bitorder="little"))
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(
        kind, len(values), [bits, pa.py_buffer(np.ascontiguousarray(values))]
    )


def _strings(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = map(pa.py_buffer, (offsets, b"".join(encoded)))
    return pa.StringArray.from_buffers(len(texts), *buffers)


def _text(codes: np.ndarray, texts: Sequence[str]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(_array(codes, codes >= 0), _strings(texts), safe=False)


def pack_estimates(name: str, cell: str, estimator: str, estimates: Replicates) -> bytes:
    """Every file has every column, so that a folder of them reads as one table."""
    places, numbers = _places(estimates), _numbers(estimates)
    same = np.zeros_like(places["term"])
    no_number, no_text = (pa.nulls(len(same), kind) for kind in (pa.float64(), pa.string()))

    def nullable(name: str) -> pa.Array:
        return _array(numbers[name], ~np.isnan(numbers[name])) if name in numbers else no_number

    def said(messages: dict[int, str]) -> pa.Array:
        return _text(*_coded(estimates, messages)) if messages else no_text

    columns = {
        "cell": _text(same, [cell]),
        "estimator": _text(same, [estimator]),
        "replication": _array(places["replication"]),
        "term": _text(places["term"], estimates.terms),
        **{name: nullable(name) for name in _NUMBERS},
        "status": _array(np.tile(np.asarray(estimates.status, np.int8), len(estimates.terms))),
        **{name: nullable(name) for name in _OPTIONAL},
        "error": said(estimates.errors),
        "warning": said(estimates.warnings),
    }
    described = {
        "name": name,
        "first": estimates.first,
        "stop": estimates.stop,
        "terms": estimates.terms,
        "p": len(estimates.se),
        "vector": estimates.vector,
        "df_by_term": estimates.df.ndim == 2,
        "optional": [name for name in numbers if name not in _NUMBERS],
        "messages": bool(estimates.errors or estimates.warnings),
    }
    return _file(
        columns,
        described,
        use_dictionary=[
            n for n in columns if n not in ("replication", "estimate", "se", *_OPTIONAL)
        ],
        column_encoding={"replication": "DELTA_BINARY_PACKED"},
        write_statistics=False,
        write_batch_size=_ROWS_PER_PAGE,
    )


def unpack_estimates(content: bytes) -> Replicates:
    """From a file of either version. Null reads as NaN."""
    file, said = _open(content)
    first, count, p = said["first"], said["stop"] - said["first"], said["p"]
    table = file.read([*_NUMBERS, "status", *said.get("optional", [])], use_threads=False)
    arrays = {name: table[name].to_numpy().reshape(-1, count) for name in table.column_names}
    df = arrays.pop("df_interval")
    arrays["df"] = df[:p] if said.get("df_by_term") else df[0]
    arrays |= {name: arrays[name][:p] for name in ("se", *_OWN_INFERENCE) if name in arrays}
    arrays |= {name: arrays[name][0] for name in ("status", "seconds") if name in arrays}
    if said.get("messages"):
        table = file.read(["error", "warning"], use_threads=False)[:count]
        arrays["errors"], arrays["warnings"] = (
            {first + i: text for i, text in enumerate(column.to_pylist()) if text is not None}
            for column in table.columns
        )
    return Replicates(first, tuple(said["terms"]), vector=said.get("vector", True), **arrays)


def labels(content: bytes) -> tuple[str, str]:
    """The cell and the estimator of a file of estimates."""
    table = _open(content)[0].read(["cell", "estimator"], use_threads=False)
    return table["cell"][0].as_py(), table["estimator"][0].as_py()


def pack_summary(name: str, first: int, summary: Summary) -> bytes:
    """A row per key. Moments fill some rows, and tallies, as lists, the others."""
    keys, tallies = [*summary.keys, *summary.tallies], summary.tallies.values()
    moments = np.pad(summary.moments.reshape(6, -1), ((0, 0), (0, len(tallies))))
    offsets = np.cumsum([0] * (len(summary.keys) + 1) + [len(codes) for codes, _ in tallies])
    lists = np.hstack([np.vstack(tally) for tally in tallies])
    columns: dict[str, Any] = dict(
        zip(_KEY_COLUMNS, map(_strings, zip(*keys, strict=True)), strict=True)
    )
    columns |= dict(zip(_MOMENT_COLUMNS, map(_array, moments), strict=True))
    for column, values in zip(("codes", "tally", "common_tally"), lists, strict=True):
        columns[column] = pa.ListArray.from_arrays(_array(offsets.astype(np.int32)), _array(values))
    said = {"name": name, "first": first, "stop": first + summary.replications}
    return _file(columns, said | {"messages": summary.messages}, write_statistics=False)


def unpack_summary(content: bytes) -> Summary:
    file, said = _open(content)
    table = file.read(use_threads=False)
    keys = list(map(SummaryKey, *(table[column].to_pylist() for column in _KEY_COLUMNS)))
    count = [key.variable for key in keys].index("status")
    moments = np.array([table[column].to_numpy()[:count] for column in _MOMENT_COLUMNS])
    lists = [table[column][count:].to_numpy() for column in ("codes", "tally", "common_tally")]
    tallies = {
        key: (codes, np.array(counts))
        for key, codes, *counts in zip(keys[count:], *lists, strict=True)
    }
    replications = said["stop"] - said["first"]
    messages = tuple(Message(*fields) for fields in said.get("messages", ()))
    return Summary(replications, tuple(keys[:count]), moments.reshape(2, 3, -1), tallies, messages)
