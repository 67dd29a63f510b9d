"""What the commands that learn from a target share: options, checks and a summary."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

import typer

from nearkin.cli.distance import Distance, DistanceOptions
from nearkin.cli.frame import Shared
from nearkin.cli.options import Texts, panel_option
from nearkin.cli.terminal import plain, show_status
from nearkin.cli.work import Jobs, Seed
from nearkin.files.options import ReadOptions
from nearkin.runtime.messages import FileError, counted, quoted

if TYPE_CHECKING:
    from nearkin.files.reading import Table
    from nearkin.supervised.features import NeighborFeatures

_TARGET, _FEATURES = "Target", "Features"
_SHOWN = 6


@dataclass(frozen=True)
class Training:
    """How features are to be learned from a file."""

    target: str
    target_type: str
    group: str | None
    time: str | None
    features: tuple[str, ...]
    neighbors: tuple[int, ...]
    weights: str
    distance: DistanceOptions
    seed: int
    jobs: int

    def read(self, path: Path, reading: ReadOptions) -> "Table":
        """Read the training file."""
        from nearkin.files.reading import read_table

        table = read_table(path, reading, target=self.target, group=self.group, time=self.time)
        require_roles(table)
        return table

    def estimator(self, table: "Table") -> "NeighborFeatures":
        """Return unfitted features for `table.inputs` and `table.role("target")`."""
        from nearkin.supervised.features import NeighborFeatures

        return NeighborFeatures(
            self.features,
            self.neighbors,
            metric=self.distance.metric(table, supervised=True),
            weights=self.weights,
            target_type=self.target_type,
            group_column=table.typing.roles.get("group"),
            time_column=table.typing.roles.get("time"),
            random_state=self.seed,
            n_jobs=self.jobs,
        )

    def column_names(self, table: "Table") -> list[str]:
        """Return the names of the new columns, without the work of learning."""
        from nearkin.supervised.recipe import Recipe
        from nearkin.supervised.targets import read_target, target_column

        column = target_column(table.role("target"), len(table))
        target = read_target(column, self.target_type, self.features)
        return Recipe.of(self.features, self.neighbors).column_names(target)


def _training_options(
    target: Annotated[str, panel_option(_TARGET, "--target", "COL", "The column to predict.")],
    target_type: Annotated[
        Literal["regression", "classification"] | None,
        panel_option(
            _TARGET,
            "--target-type",
            "TYPE",
            "regression or classification. Without it, text and up to 20 repeated whole numbers "
            "are classes.",
        ),
    ] = None,
    group: Annotated[
        str | None,
        panel_option(
            _TARGET, "--group", "COL", "A row never sees rows of its own group, such as a customer."
        ),
    ] = None,
    time: Annotated[
        str | None, panel_option(_TARGET, "--time", "COL", "A row sees earlier rows only.")
    ] = None,
    feature: Annotated[
        Texts,
        panel_option(
            _FEATURES,
            "--feature",
            "NAME",
            "estimate (the default), nearest or distance; for numbers mean or median; for "
            "classes mode or shares. May be repeated, or a list with commas.",
        ),
    ] = None,
    neighbors: Annotated[
        Texts,
        typer.Option(
            "-k",
            "--neighbors",
            metavar="N",
            help="How many neighbours mean, median, mode, shares and distance use; 5 by default. "
            "May be repeated, or a list with commas.",
            rich_help_panel=_FEATURES,
            show_default=False,
        ),
    ] = None,
    weights: Annotated[
        Literal["learn", "metric"],
        panel_option(
            _FEATURES,
            "--weights",
            "HOW",
            "learn (the default): learn gower's weights from the target, starting at any "
            "--weight. metric: keep them as they are.",
        ),
    ] = "learn",
    *,
    distance: Distance,
    seed: Seed = 0,
    jobs: Jobs = -1,
) -> Training:
    from nearkin.supervised.recipe import FEATURES

    features, counts = _listed(feature) or ("estimate",), _listed(neighbors)
    for name in features:
        if name not in FEATURES:
            raise ValueError(f"--feature needs one of {', '.join(FEATURES)}; not {quoted(name)}.")
    for text in counts:
        if not (text.isdecimal() and len(text) < 10 and int(text) > 0):
            raise ValueError(f"-k needs a number of neighbours, 1 or more; not {quoted(text)}.")
    if counts and set(features) <= {"estimate", "nearest"}:
        raise ValueError(
            "-k applies to mean, median, mode, shares and distance. Ask for one with --feature."
        )
    sizes = tuple(dict.fromkeys(map(int, counts))) or (5,)
    return Training(
        target, target_type or "auto", group, time, features, sizes, weights, distance, seed, jobs
    )


Learning: TypeAlias = Annotated[Training, Shared(_training_options)]
"""--target, --feature and their like, with the distance, --seed and --jobs."""


def _listed(texts: Texts) -> tuple[str, ...]:
    items = (item.strip().lower() for text in texts or () for item in text.split(","))
    return tuple(dict.fromkeys(items))


def require_roles(table: "Table") -> None:
    """Refuse a row without its group or time, by its line."""
    for role in ("group", "time"):
        values = table.role(role)
        if values is not None and values.has_nulls():
            line = table.block.lines[values.is_null().arg_true()[0]]
            raise FileError(
                f"{table.source.at(line, table.found[values.name])}: the {role} is missing "
                f"({counted(values.null_count(), 'such row')}). Without it the row could see "
                "what it must not. Fill it in, or remove the row."
            )


def show_learning(estimator: "NeighborFeatures", table: "Table") -> None:
    """Print how the target was taken, the largest learned weights and the new columns."""
    import polars as pl

    from nearkin.metrics.gower import Gower
    from nearkin.table.estimator import class_labels

    target = table.typed.get_column(table.typing.roles["target"])
    if not hasattr(estimator, "classes_"):
        show_status(f"Target {plain(target.name, 30)}: regression.")
    else:
        labels = pl.Series(class_labels(estimator.classes_)).cast(str).to_list()
        text = f"Target {plain(target.name, 30)}: {len(labels):,} classes ({_first_few(labels)})."
        if target.dtype.is_numeric() and len(labels) > 2 and estimator.target_type == "auto":
            text += " For amounts, use --target-type regression."
        if "kin_estimate" in estimator.get_feature_names_out():
            text += f" kin_estimate is the log-odds of {plain(labels[1], 30)}."
        show_status(text)
    if target.has_nulls():
        show_status(
            f"  {counted(target.null_count(), 'row')} without a target: "
            "given features, but nobody's neighbour."
        )
    if n_blind := estimator.n_blind_rows_:
        show_status(
            f"  {counted(n_blind, 'row')} had no earlier row or other group to see, and got a "
            "constant. Leave such rows out when you fit a linear model."
        )
    if estimator.weights == "learn" and isinstance(estimator.metric_, Gower):
        shares = list(estimator.metric_.shares().items())
        shown = [f"{plain(name, 30)} {share:.0%}" for name, share in shares[:_SHOWN]]
        largest = "Largest learned" if len(shares) > _SHOWN else "Learned"
        show_status(f"{largest} weights: {', '.join(shown)}.")


def _first_few(texts: list[str]) -> str:
    more = ["..."] if len(texts) > _SHOWN else []
    return ", ".join([*(plain(text, 20) for text in texts[:_SHOWN]), *more])
