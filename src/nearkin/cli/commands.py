"""What each command takes."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from nearkin.cli.options import (
    TARGET,
    ColumnOptions,
    DaskOptions,
    DistanceOptions,
    FeatureOptions,
    FileOptions,
    InputFile,
    InputFileOrFolder,
    JobsOptions,
    KeepFormulas,
    LearningOptions,
    MetricOptions,
    Options,
    OutFile,
    RestrictionOptions,
    RunOptions,
    SaveFile,
    ShownOptions,
    TargetOptions,
    Texts,
    flag,
)


class Features(DaskOptions, ColumnOptions, FeatureOptions):
    """Add features from the targets of similar rows, without leaking a row's own."""

    file: InputFileOrFolder
    out: OutFile
    test: Annotated[Path | None, flag("FILE", "New rows, which need no target.")] = None
    test_out: Annotated[Path | None, flag("FILE", "Where to write the rows of --test.")] = None
    save: SaveFile = None
    keep_formulas: KeepFormulas = False

    def check(self) -> None:
        super().check()
        if (self.test is None) != (self.test_out is None):
            raise ValueError("--test and --test-out go together. Give both, or neither.")
        self.check_inputs(self.file, self.test)


class Evaluate(ColumnOptions, FeatureOptions):
    """Measure whether the features improve a boosting and a linear model on this table."""

    file: InputFile
    folds: Annotated[
        int | None, flag("N", "How many folds to test on; 5 by default.", min=2, max=100)
    ] = None
    scoring: Annotated[
        str | None,
        flag("NAME", "Such as mae, auc, r2 or accuracy; the RMSE or the log-loss by default."),
    ] = None
    max_rows: Annotated[
        int | None, flag("N", "A longer table is sampled; 20,000 by default.", min=10)
    ] = None


class Predict(ColumnOptions, LearningOptions, RestrictionOptions):
    """Predict a target, with a range or probabilities, comparable rows and reasons."""

    file: Annotated[Path, typer.Argument(metavar="TRAIN", help="Rows whose target is known.")]
    new: Annotated[
        Path | None,
        typer.Argument(
            metavar="[NEW]",
            help="The rows to predict. By default those of TRAIN, each without its own target.",
            show_default=False,
        ),
    ] = None
    out: OutFile
    coverage: Annotated[
        float | None,
        flag("SHARE", "The share of true values that the ranges should hold; 0.9 by default."),
    ] = None
    comparables: Annotated[
        int | None,
        flag("N", "How many similar training rows to name, up to 100; 3 by default.", min=0),
    ] = None
    explain: Annotated[
        int | None,
        flag("N", "Name the N columns that move each prediction most, and by how much.", min=0),
    ] = None
    label: Annotated[
        str | None, flag("COL", "The column that names a comparable. It is not compared.")
    ] = None
    save: SaveFile = None
    keep_formulas: KeepFormulas = False


# The search is exact, and takes --seed only so that one set of options serves every command.
class Similar(RunOptions, ColumnOptions, MetricOptions, ShownOptions, RestrictionOptions):
    """Find each row's nearest rows, and the columns in which they differ most."""

    file: InputFile
    row: Annotated[
        list[int] | None,
        flag("N", "Only this row; the first below the column names is 1. May be repeated."),
    ] = None
    find: Annotated[
        Texts, flag("LABEL", "Only the rows with this label; see --label. May be repeated.")
    ] = None
    query: Annotated[
        Path | None, flag("FILE", "Match this file's rows against those of the first.")
    ] = None
    neighbors: Annotated[
        int | None,
        flag(
            "N",
            "How many for each row; 5 by default, or 1 with --one-to-one.",
            None,
            "-k",
            "--neighbors",
            min=1,
        ),
    ] = None
    radius: Annotated[float | None, flag("D", "Only matches up to this distance.", min=0)] = None
    one_to_one: Annotated[
        bool,
        flag("", "Use no match twice, with the least total distance.", None, "--one-to-one"),
    ] = False
    out: Annotated[
        Path | None, flag("FILE", "Write a row for each match, instead of showing a few.")
    ] = None
    keep_formulas: KeepFormulas = False


class Embed(RunOptions, ColumnOptions, MetricOptions, ShownOptions):
    """Add columns of numbers that keep the distances between rows."""

    file: InputFile
    out: OutFile
    method: Annotated[
        Literal["landmark", "bourgain"],
        flag("NAME", "landmark (the default), which keeps distances best, or bourgain."),
    ] = "landmark"
    components: Annotated[
        int | None,
        flag(
            "N",
            "For landmark, the most columns to add; 128 by default, 2 for a map.",
            min=1,
            max=512,
        ),
    ] = None
    save: SaveFile = None
    keep_formulas: KeepFormulas = False

    def check(self) -> None:
        super().check()
        if self.components is not None and self.method == "bourgain":
            raise ValueError(
                "--components applies to --method landmark only. Leave one of them out."
            )


class Cluster(RunOptions, ColumnOptions, MetricOptions, ShownOptions):
    """Group the rows, and say what sets each group apart and which columns counted."""

    file: InputFile
    out: OutFile
    clusters: Annotated[
        int | None, flag("N", "How many. By default, what fits best.", min=1, max=1000)
    ] = None
    max_clusters: Annotated[
        int | None, flag("N", "The most to try, without --clusters; 10 by default.", min=2, max=100)
    ] = None
    name: Annotated[
        Texts, flag("N=NAME", "Name cluster N, as an earlier run numbered it. May be repeated.")
    ] = None
    target_type: Annotated[
        Literal["regression", "classification"] | None,
        flag("TYPE", "regression gives the target's mean, and classification its shares."),
    ] = None
    save: SaveFile = None
    keep_formulas: KeepFormulas = False

    @property
    def names(self) -> dict[int, str]:
        """Each N=NAME given to --name."""
        names: dict[int, str] = {}
        for text in self.name or ():
            number, _, name = text.partition("=")
            is_number = number.isdecimal() and len(number) < 10
            if not is_number or not name or int(number) in names:
                raise ValueError("--name needs N=NAME, as in 0=Regulars, and each number once.")
            names[int(number)] = name
        return names

    def check(self) -> None:
        super().check()
        _ = self.names  # Reading them checks them.
        if self.target_type and self.target is None:
            raise ValueError("--target-type applies to a target. Give --target, or leave it out.")


class Report(RunOptions, ColumnOptions, MetricOptions, TargetOptions, ShownOptions):
    """Write a page with a map, nearest rows and clusters."""

    file: InputFile
    out: Annotated[Path, flag("FILE.html", "Where to write the page.")]
    hide: Annotated[
        Texts,
        flag("COL", "As --ignore, and also keeps the column out of the page. May be repeated."),
    ] = None
    title: Annotated[str | None, flag("TEXT", "The heading; by default the file's name.")] = None
    layout: Annotated[
        Literal["auto", "mds", "tsne", "umap"] | None,
        flag("HOW", "How the map is drawn: mds, tsne or umap; by default mds where it will do."),
    ] = None
    neighbors: Annotated[
        int | None,
        flag("N", "Nearest rows to show; 5 by default.", None, "-k", "--neighbors", min=1),
    ] = None
    clusters: Annotated[int | None, flag("N", "How many. By default, what fits best.", min=1)] = (
        None
    )
    max_rows: Annotated[
        int | None, flag("N", "The map of a longer table is a sample; 10,000 by default.", min=2)
    ] = None
    target: Annotated[
        str | None,
        flag(
            "COL",
            "An outcome. It is not compared, and adds learned weights and evaluate's result.",
            TARGET,
        ),
    ] = None
    no_evaluate: Annotated[
        bool, flag("", "Only show the target, which is quicker.", TARGET, "--no-evaluate")
    ] = False

    def check(self) -> None:
        super().check()
        evaluates = self.target is not None and not self.no_evaluate
        if self.target_type and self.target is None:
            raise ValueError("--target-type applies to a target. Give --target, or leave it out.")
        if (self.group or self.time) and not evaluates:
            raise ValueError(
                "--group and --time apply to the evaluation of a target. "
                "Give --target without --no-evaluate, or leave them out."
            )


class Impute(RunOptions, ColumnOptions, DistanceOptions, ShownOptions):
    """Fill the missing values of every column from similar rows."""

    file: InputFile
    out: Annotated[Path, flag("FILE", "Where to write the rows: .csv, .tsv, .xlsx or .parquet.")]
    only: Annotated[
        Texts,
        flag("COL", "Fill only this column; the others still help. May be repeated."),
    ] = None
    inapplicable: Annotated[
        Literal["leave", "fill"],
        flag("HOW", "leave (the default) or fill the cells of rows that a column is not for."),
    ] = "leave"
    mark: Annotated[
        bool, flag("", "Add kin_filled, which names each row's filled cells.", None, "--mark")
    ] = False
    save: SaveFile = None
    keep_formulas: KeepFormulas = False


class Outliers(RunOptions, ColumnOptions, DistanceOptions, ShownOptions):
    """Find odd rows, and the cells that make them odd."""

    file: InputFile
    out: Annotated[Path | None, flag("FILE", "Write every row, with its oddness.")] = None
    top: Annotated[int, flag("N", "How many rows to show; 10 by default.", min=1)] = 10
    save: SaveFile = None
    keep_formulas: KeepFormulas = False


class Apply(DaskOptions, JobsOptions, FileOptions):
    """Add a saved model's columns to another file, of any length."""

    model: Annotated[
        Path, typer.Argument(metavar="MODEL", help="A file that --save or nearkin.save wrote.")
    ]
    file: InputFileOrFolder
    out: OutFile
    keep_formulas: KeepFormulas = False

    def check(self) -> None:
        super().check()
        self.check_inputs(self.file)


class Columns(ColumnOptions):
    """Show how each column is read, and why."""

    file: InputFile
    target: Annotated[str | None, flag("COL", "Read this column as a target.")] = None


class Compile(Options):
    """Compile all of nearkin for this machine now, as when a container is built."""


# Each with the module that does its work, in a class such as `FeaturesCommand`.
COMMANDS: dict[type, str] = {
    Features: "features",
    Evaluate: "evaluate",
    Predict: "predict",
    Similar: "similar",
    Embed: "embedding",
    Cluster: "embedding",
    Report: "report",
    Impute: "cleaning",
    Outliers: "cleaning",
    Apply: "applying",
    Columns: "columns",
    Compile: "compiling",
}
