"""The groups of options that commands share, and how a library parameter is spelled as one.

A command inherits the groups that it takes. An option that is not given is None and is not passed
on, so the defaults are the library's.
"""

import inspect
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, dataclass_transform

import typer

from nearkin.runtime.messages import InputError, Setting, TableWarning, option, quoted

Texts: TypeAlias = list[str] | None

_LAYOUT = "Where the table is (for a second file, write as in --sheet second:Test)"
_CELLS = "How cells are read"
_COLUMNS = "Columns"
_DISTANCE = "Distance"
_FEATURES = "Features"
_RUNNING = "Running"
_DASK = "On a Dask cluster, for a folder of Parquet files"
TARGET = "Target"
# As --help lists them. The first has no title of its own, and holds a command's own options.
_PANELS = (None, TARGET, _FEATURES, _COLUMNS, _DISTANCE, _LAYOUT, _CELLS, _RUNNING, _DASK)

_WEIGHT_WORDS = ("equal", "balanced")
_WEIGHT_HELP = (
    "Count a column W times. May be repeated. The word balanced makes every column add the same "
    "to the average distance, and equal gives each the weight 1."
)
# Any other parameter has its option's name.
_FLAGS = {
    "columns": "--only",
    "cv": "--folds",
    "features": "--feature",
    "group_column": "--group",
    "holes": "--hole",
    "kinds": "--kind",
    "n_clusters": "--clusters",
    "n_comparables": "--comparables",
    "n_components": "--components",
    "n_jobs": "--jobs",
    "n_neighbors": "--neighbors",
    "n_reasons": "--explain",
    "not_holes": "--not-hole",
    "random_state": "--seed",
    "skip_lines": "--skip-line",
    "time_column": "--time",
}


def worded(message: Exception | str) -> str:
    """An error or a warning, with each parameter that it names spelled as its option."""
    if isinstance(message, InputError | TableWarning):
        return message.worded(_spelled)
    return str(message)


def _spelled(setting: Setting) -> str:
    name = setting.name
    value = setting.value
    column = setting.column
    flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
    if name == "weights" and (column is not None or value in _WEIGHT_WORDS):
        flag = "--weight"
    if column is not None:
        if value == "ignore":
            return option("--ignore", str(column))
        if isinstance(value, list):
            value = f"ordinal:{','.join(map(str, value))}"
        elif isinstance(value, tuple):
            value = ":".join(map(str, value))
        return option(flag, f"{column}={value}")
    if value is None or value is True:
        return flag
    values = value if isinstance(value, list | tuple) else [value]
    return " ".join(option(flag, str(each)) for each in values)


def given(**parameters: Any) -> dict[str, Any]:
    """The parameters whose options the user gave."""
    return {name: value for name, value in parameters.items() if value is not None}


def flag(metavar: str, text: str, panel: str | None = None, *names: str, **limits: Any) -> Any:
    """An option, by default named as its field, that --help lists under the title `panel`."""
    return typer.Option(
        *names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False, **limits
    )


InputFile: TypeAlias = Annotated[
    Path, typer.Argument(metavar="FILE", help="A CSV, TSV, JSON Lines, xlsx or Parquet file.")
]
InputFileOrFolder: TypeAlias = Annotated[
    Path,
    typer.Argument(
        metavar="FILE",
        help="A CSV, TSV, JSON Lines, xlsx or Parquet file. On a cluster, a folder of Parquet "
        "files, which is written as a folder too.",
    ),
]
OutFile: TypeAlias = Annotated[
    Path,
    flag(
        "FILE",
        "Where to write the rows with their new columns: .csv, .tsv, .xlsx or .parquet.",
        None,
        "--out",
    ),
]
SaveFile: TypeAlias = Annotated[
    Path | None, flag("MODEL", "Save the model for nearkin apply. It holds training rows.")
]
KeepFormulas: TypeAlias = Annotated[
    bool,
    flag(
        "", "In CSV, write text such as =A1 as it is, without ' before it.", None, "--keep-formulas"
    ),
]


def _in_help_order(options: type[Any]) -> inspect.Signature:
    """By panel. Within one, the class's own fields come first, and then each base class's."""
    names = [name for base in options.__mro__ for name in inspect.get_annotations(base)]

    def place(field: inspect.Parameter) -> tuple[int, int]:
        (declared,) = field.annotation.__metadata__
        return _PANELS.index(declared.rich_help_panel), names.index(field.name)

    _, *fields = inspect.signature(options.__init__).parameters.values()
    return inspect.Signature(sorted(fields, key=place))


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Options:
    """What the user typed. Every subclass is a frozen dataclass, whose fields Typer reads."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, frozen=True, kw_only=True)
        # Typer lists options in the signature's order, in which inherited fields would come first.
        cls.__signature__ = _in_help_order(cls)  # type: ignore[attr-defined]

    def check(self) -> None:
        """Refuse options that do not go together, before anything is loaded or read."""


class FileOptions(Options):
    """For any file, also one whose columns a saved model types.

    A field that has the name of one of `ReadOptions` is passed on as that option.
    """

    sheet: Annotated[Texts, flag("NAME", "A workbook's sheet, by name or number.", _LAYOUT)] = None
    header_line: Annotated[Texts, flag("N", "The line of column names; 0 for none.", _LAYOUT)] = (
        None
    )
    skip_lines: Annotated[
        Texts, flag("N", "Leave out this line. May be repeated.", _LAYOUT, "--skip-line")
    ] = None
    separator: Annotated[Texts, flag("CHAR", "What stands between cells, or 'tab'.", _LAYOUT)] = (
        None
    )
    encoding: Annotated[Texts, flag("NAME", "A text file's encoding, such as cp1250.", _LAYOUT)] = (
        None
    )
    decimal: Annotated[
        Literal["point", "comma"] | None,
        flag("point|comma", "The decimal mark, where 1,234 leaves it open.", _CELLS),
    ] = None
    date_order: Annotated[
        Literal["day", "month"] | None, flag("day|month", "What comes first in 01/02/2024.", _CELLS)
    ] = None
    first_year: Annotated[
        int | None,
        flag("YEAR", "The earliest two-digit year; with 1930, 29 means 2029.", _CELLS),
    ] = None
    holes: Annotated[
        Texts,
        flag(
            "TEXT",
            "A text that marks a missing value, as NA does. May be repeated.",
            _CELLS,
            "--hole",
        ),
    ] = None
    not_holes: Annotated[
        Texts, flag("TEXT", "Keep a word such as NA in text columns.", _CELLS, "--not-hole")
    ] = None
    coerce: Annotated[
        Texts, flag("COL", "Take this column's unreadable cells as missing.", _CELLS)
    ] = None
    ragged: Annotated[
        Literal["pad", "skip"] | None,
        flag("pad|skip", "What to do with a row of the wrong length.", _CELLS),
    ] = None
    totals: Annotated[
        Literal["keep", "skip"] | None,
        flag("keep|skip", "What to do with a row that looks like totals.", _CELLS),
    ] = None
    notes: Annotated[
        Literal["keep", "skip"] | None,
        flag("keep|skip", "What to do with rows that look like notes or more headers.", _CELLS),
    ] = None
    settings: Annotated[
        Path | None, flag("FILE", "A TOML file of the options for reading a file.", _CELLS)
    ] = None


class ColumnOptions(FileOptions):
    """For a file whose columns are typed afresh."""

    kind: Annotated[
        Texts,
        flag(
            "COL=KIND",
            "How to compare a column: numeric, datetime, cyclic, categorical, ordinal, boolean, "
            "asymmetric, set, text, words, spelling, place or ignore. Give levels in order, as in "
            "size=ordinal:S,M,L, a period as in hour=cyclic:24, and a place's two columns as in "
            "lat,long=place. May be repeated.",
            _COLUMNS,
        ),
    ] = None
    ignore: Annotated[
        Texts, flag("COL", "Leave out of the distance. May be repeated.", _COLUMNS)
    ] = None
    set_separator: Annotated[
        str | None,
        flag("TEXT", "What parts a set's members; by default ; or | or a comma.", _COLUMNS),
    ] = None
    exact_labels: Annotated[
        bool, flag("", "Keep Paris and PARIS apart.", _COLUMNS, "--exact-labels")
    ] = False

    @property
    def roles(self) -> dict[str, str | None]:
        """The columns given to those of --target, --label, --group and --time that it takes."""
        return {role: getattr(self, role, None) for role in ("target", "label", "group", "time")}


class ShownOptions(Options):
    """Columns that are shown but not compared."""

    label: Annotated[
        str | None, flag("COL", "The column that names a row. It is not compared.")
    ] = None
    target: Annotated[str | None, flag("COL", "An outcome to keep out of the distance.")] = None


class RestrictionOptions(Options):
    """Which rows may be a row's matches or comparables."""

    same: Annotated[
        Texts,
        flag("COL", "List only similar rows with the same value in this column. May be repeated."),
    ] = None
    before: Annotated[
        str | None, flag("COL", "List only similar rows that are earlier in this column.")
    ] = None
    within: Annotated[
        Texts,
        flag(
            "COL=LIMIT",
            "List only similar rows that differ by at most so much, as in sqft=300, sold=365d "
            "or lat,long=2km. May be repeated.",
        ),
    ] = None


class DistanceOptions(Options):
    """Gower's distance and its weights."""

    weight: Annotated[Texts, flag("COL=W", _WEIGHT_HELP, _DISTANCE)] = None
    missing: Annotated[
        Literal["expected", "skip"] | None,
        flag(
            "RULE",
            "For gower. expected (the default): a missing value costs the column's usual "
            "difference. skip: the column is left out of that pair.",
            _DISTANCE,
        ),
    ] = None
    scale: Annotated[
        Literal["robust", "range", "rank"] | None,
        flag(
            "HOW",
            "For gower. Compare numbers over their range less any outliers (robust), over their "
            "whole range, or by rank. The default is rank for impute, outliers and learning from a "
            "target, and otherwise robust.",
            _DISTANCE,
        ),
    ] = None

    @property
    def base_weights(self) -> str | None:
        """The word given to --weight, if any."""
        return next((text for text in self.weight or () if text in _WEIGHT_WORDS), None)

    @property
    def factors(self) -> list[tuple[str, float]]:
        """Each COL=W given to --weight."""
        return [_factor(text) for text in self.weight or () if text not in _WEIGHT_WORDS]

    def check(self) -> None:
        super().check()
        if set(_WEIGHT_WORDS) <= set(self.weight or ()):
            raise ValueError("--weight equal and --weight balanced exclude each other. Keep one.")
        _ = self.factors  # Reading them checks them.


class MetricOptions(DistanceOptions):
    """For a command that works with either metric."""

    metric: Annotated[
        Literal["gower", "cosine-jaccard"],
        flag(
            "NAME", "The distance between rows: gower (the default) or cosine-jaccard.", _DISTANCE
        ),
    ] = "gower"
    numeric: Annotated[
        Literal["cosine", "chord", "euclidean"] | None,
        flag(
            "FORM",
            "For cosine-jaccard. Compare the numbers by cosine (the default), chord or euclidean.",
            _DISTANCE,
        ),
    ] = None

    def check(self) -> None:
        super().check()
        owners = {"missing": "gower", "scale": "gower", "numeric": "cosine-jaccard"}
        for name, owner in owners.items():
            if getattr(self, name) is not None and self.metric != owner:
                raise ValueError(
                    f"--{name} applies to --metric {owner} only. Leave one of them out."
                )


def _factor(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        factor = float(number)
    except ValueError:
        factor = math.nan
    if not name or not 0 <= factor < math.inf:
        raise ValueError(
            f"--weight needs COL=W with a number of 0 or more, as in price=2.5, or the word "
            f"balanced or equal; not {quoted(text)}."
        )
    return name, factor


class JobsOptions(Options):
    """Threads."""

    jobs: Annotated[
        int | None,
        flag(
            "N", "Threads; by default one on each core. The result does not depend on it.", _RUNNING
        ),
    ] = None

    def check(self) -> None:
        super().check()
        if self.jobs is not None and self.jobs < 1 and self.jobs != -1:
            raise ValueError("--jobs needs a number of threads, or -1 for one on each core.")


class RunOptions(JobsOptions):
    """Threads and the seed."""

    seed: Annotated[
        int | None,
        flag("N", "The same seed gives the same result.", _RUNNING, min=0, max=2**32 - 1),
    ] = None

    @property
    def running(self) -> dict[str, Any]:
        """`random_state` and `n_jobs`, for an estimator."""
        return given(random_state=self.seed, n_jobs=self.jobs)


class TargetOptions(Options):
    """How a target is learned from. The command declares --target itself."""

    target_type: Annotated[
        Literal["regression", "classification"] | None,
        flag("TYPE", "regression or classification, if the summary shows the wrong one.", TARGET),
    ] = None
    group: Annotated[
        str | None,
        flag("COL", "A row never sees rows of its own group, such as a customer.", TARGET),
    ] = None
    time: Annotated[str | None, flag("COL", "A row sees earlier rows only.", TARGET)] = None


class LearningOptions(RunOptions, MetricOptions, TargetOptions):
    """What the features and the predictors share."""

    target: Annotated[str, flag("COL", "The column to predict.", TARGET)]
    weight: Annotated[
        Texts,
        flag(
            "COL=W",
            f"{_WEIGHT_HELP} Learning only starts from these weights, unless you add "
            "--weights metric.",
            _DISTANCE,
        ),
    ] = None
    weights: Annotated[
        Literal["learn", "metric"] | None,
        flag(
            "HOW",
            "learn (the default) learns the columns' weights from the target. metric keeps them "
            "fixed. This option sets no weight itself: for that, use --weight.",
            _DISTANCE,
        ),
    ] = None


class FeatureOptions(LearningOptions):
    """All that `NeighborFeatures` takes."""

    feature: Annotated[
        Texts,
        flag(
            "NAME",
            "estimate (the default), nearest or distance; for numbers mean or median; for "
            "classes mode or shares. May be repeated, or a list with commas.",
            _FEATURES,
        ),
    ] = None
    neighbors: Annotated[
        Texts,
        flag(
            "N",
            "How many neighbours mean, median, mode, shares and distance use; 5 by default. "
            "May be repeated, or a list with commas.",
            _FEATURES,
            "-k",
            "--neighbors",
        ),
    ] = None

    @property
    def features(self) -> tuple[str, ...] | None:
        """The names given to --feature."""
        return _listed(self.feature) or None

    @property
    def n_neighbors(self) -> tuple[int, ...] | None:
        """The numbers given to -k."""
        counts = _listed(self.neighbors)
        for text in counts:
            if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
                raise ValueError(f"-k needs a number of neighbours, 1 or more; not {quoted(text)}.")
        return tuple(dict.fromkeys(map(int, counts))) or None

    def check(self) -> None:
        super().check()
        if self.n_neighbors and set(self.features or ()) <= {"estimate", "nearest"}:
            raise ValueError(
                "-k applies to mean, median, mode, shares and distance. Ask for one with --feature."
            )


def _listed(texts: Texts) -> tuple[str, ...]:
    items = (item.strip().lower() for text in texts or () for item in text.split(","))
    return tuple(dict.fromkeys(items))


class DaskOptions(Options):
    """A cluster to join or to start. With one, the command's work is in `distributed`."""

    scheduler: Annotated[
        str | None, flag("ADDRESS", "Use this cluster, as in tcp://HOST:8786.", _DASK)
    ] = None
    workers: Annotated[
        int | None, flag("N", "Start N worker processes on this machine.", _DASK)
    ] = None
    dashboard: Annotated[
        bool, flag("", "With --workers, serve Dask's dashboard.", _DASK, "--dashboard")
    ] = False

    @property
    def has_cluster(self) -> bool:
        return self.scheduler is not None or self.workers is not None

    def check(self) -> None:
        super().check()
        if self.scheduler is not None and self.workers is not None:
            raise ValueError(
                "--scheduler joins a cluster and --workers starts one. Keep one of them."
            )
        if self.dashboard and self.workers is None:
            raise ValueError("--dashboard is for a cluster that --workers starts. Add that option.")
        if self.workers is not None and self.workers < 1:
            raise ValueError(
                f"--workers needs a number of processes, 1 or more; not {self.workers}."
            )
        # Without an address, Dask would start a cluster of its own.
        if self.scheduler is not None and not self.scheduler.strip():
            raise ValueError("--scheduler needs an address, as in tcp://HOST:8786.")

    def check_inputs(self, *paths: Path | None) -> None:
        """Refuse a folder without a cluster, and a cluster without folders."""
        for path in filter(None, paths):
            if path.is_dir() and not self.has_cluster:
                raise ValueError(
                    f"{path} is a folder. Give a file, or add --workers N or --scheduler ADDRESS "
                    "to work on a folder of Parquet files."
                )
            if self.has_cluster and not path.is_dir():
                problem = "is not a folder" if path.exists() else "does not exist"
                raise ValueError(
                    f"{path} {problem}. A cluster works on folders of Parquet files; for one "
                    "file, leave out --workers and --scheduler."
                )
