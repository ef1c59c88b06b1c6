"""Where ``table`` and ``plot`` find their results: in a study's folder, or a file of estimates."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from manyfit.api.study_results import StudyResults

_READING = ("decimal", "encoding", "sheet", "as_is")


def _of_file(help: str, metavar: str | None = "COLUMN", *names: str) -> Any:
    return Option(*names, help=help, metavar=metavar, rich_help_panel="For a file of estimates")


@dataclass(frozen=True)
class ResultsSource:
    path: Annotated[
        Path,
        Argument(
            metavar="DIR|FILE",
            help="A folder written by run --out, or a CSV, Parquet or Stata file of estimates.",
        ),
    ]
    imports: Annotated[
        list[str] | None,
        Option("--import", metavar="FILE", help="Run this Python file, to use its measures."),
    ] = None
    truth: Annotated[
        list[str] | None,
        _of_file("A number, a column, or ESTIMAND=NUMBER for each estimand.", "VALUE"),
    ] = None
    estimate: Annotated[str | None, _of_file("The estimates.")] = None
    se: Annotated[str | None, _of_file("Their standard errors.")] = None
    estimator: Annotated[str | None, _of_file("The method behind each row.")] = None
    replication: Annotated[str | None, _of_file("The data set behind each row.")] = None
    by: Annotated[list[str] | None, _of_file("A factor. Repeat it for more.")] = None
    term: Annotated[str | None, _of_file("The estimand of each row.")] = None
    df: Annotated[str | None, _of_file("Degrees of freedom, or one number for all.")] = None
    lower: Annotated[str | None, _of_file("The lower ends of the methods' own intervals.")] = None
    upper: Annotated[str | None, _of_file("Their upper ends.")] = None
    p_value: Annotated[str | None, _of_file("The methods' own p-values.")] = None
    seconds: Annotated[str | None, _of_file("The time that each fit took.")] = None
    error: Annotated[str | None, _of_file("The messages of failed fits.")] = None
    warning: Annotated[str | None, _of_file("The messages of warnings.")] = None
    level: Annotated[float | None, _of_file("Of intervals and tests: 0.95.", "NUMBER")] = None
    alternative: Annotated[str | None, _of_file("two-sided, greater or less.", "SIDE")] = None
    decimal: Annotated[str | None, _of_file("'.' or ',', if it is in doubt.", "MARK")] = None
    encoding: Annotated[str | None, _of_file("The text's, if not UTF-8.", "NAME")] = None
    sheet: Annotated[str | None, _of_file("A workbook's sheet.", "NAME")] = None
    as_is: Annotated[
        bool, _of_file("Accept the label NA, Aa beside AA and a row like a total.", None, "--as-is")
    ] = False

    def open(self) -> "StudyResults":
        from manyfit.api.study_results import load_study
        from manyfit.api.user_code import UserCode

        for module in self.imports or ():
            UserCode(Path()).classes(module)
        path = self.path.expanduser()
        options = {
            name: value
            for name, value in vars(self).items()
            if name not in ("path", "imports") and value is not False and value not in (None, [])
        }
        if not path.exists():
            raise ValueError(f"{path} holds no study: there is no such folder or file.")
        if path.suffix == ".toml":
            raise ValueError(f"{path} defines a study. Run it first: manyfit run {path} --out DIR")
        if not path.is_dir():
            return _summarised(path, options)
        if options:
            option = next(iter(options)).replace("_", "-")
            raise ValueError(f"--{option} is for a file of estimates, and {path} is a folder.")
        return load_study(path)


def _summarised(path: Path, options: dict[str, Any]) -> "StudyResults":
    from manyfit.api.outside.columns import mentioned
    from manyfit.api.summarise import summarise
    from manyfit.frames.files import open_file

    reading = {name: options.pop(name) for name in _READING if name in options}
    for name, convert in ("truth", _truth), ("df", _number_or_name):
        if name in options:
            options[name] = convert(options[name])
    options |= {name: False for name, value in options.items() if value == ""}  # no such column
    return summarise(
        open_file(path, mentioned(options, options.get("by", [])), **reading), **options
    )


def pairs_of(option: str, texts: list[str] | None, form: str) -> list[tuple[str, str]]:
    pairs = []
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise ValueError(f"Write {option} as {form}, not {text!r}.")
        pairs.append((name.strip(), value.strip()))
    return pairs


def _number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _truth(texts: list[str]) -> Any:
    if len(texts) == 1 and "=" not in texts[0]:
        return _number_or_name(texts[0])
    pairs = pairs_of("--truth", texts, "ESTIMAND=NUMBER for each estimand")
    return {name: _number_or_name(value) for name, value in pairs}


def with_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with the fields of ``ResultsSource`` in place of its first argument."""
    path, *shared = inspect.signature(ResultsSource).parameters.values()
    _, *own = inspect.signature(command).parameters.values()

    @wraps(command)
    def spread(**given: Any) -> None:
        command(ResultsSource(**{p.name: given.pop(p.name) for p in (path, *shared)}), **given)

    spread.__signature__ = inspect.Signature([path, *own, *shared])  # type: ignore[attr-defined]
    return spread
