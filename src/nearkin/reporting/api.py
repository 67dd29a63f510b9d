"""`report`: a table as a page to look at."""

from collections.abc import Hashable, Mapping
from numbers import Integral
from typing import Any

from sklearn.utils import check_random_state

from nearkin.cluster.kmeans import EmbeddedKMeans
from nearkin.embedding.base import Seed
from nearkin.embedding.maps import check_layout
from nearkin.metrics.base import Metric
from nearkin.metrics.gower import Gower
from nearkin.reporting.data import Origin, read_report_data
from nearkin.reporting.page import ReportPage, render
from nearkin.reporting.results import compute_results, evaluate_target, find_clusters
from nearkin.runtime.checks import check_count, check_option
from nearkin.runtime.messages import InputError, Setting
from nearkin.runtime.threads import check_jobs
from nearkin.table.frames import as_table

# A page has no room to show more.
_MAX_NEIGHBORS = 20
_MAX_CLUSTERS = 50


def report(
    X: Any,
    target: Any = None,
    label: Any = None,
    *,
    metric: Metric | None = None,
    emphasis: Mapping[Hashable, float] | None = None,
    title: str = "Similar rows",
    layout: str = "auto",
    n_neighbors: int = 5,
    n_clusters: int | str = "auto",
    clusters: EmbeddedKMeans | None = None,
    max_rows: int = 10_000,
    evaluate: bool = True,
    target_type: str = "auto",
    group_column: Hashable | None = None,
    time_column: Hashable | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = -1,
    origin: Origin | None = None,
) -> ReportPage:
    """Make a page with a map of the rows, each one's nearest rows, and the clusters.

    The page is one file that works offline. It contains the cells of the rows that it shows, those
    of ignored columns too, so drop from `X` whatever its readers must not see.

    Parameters
    ----------
    X : DataFrame or ndarray of shape (n_rows, n_columns)
        The table, of two rows or more and at most 2,000 columns.
    target : column name or array-like of shape (n_rows,), optional
        Stays out of the distance. Adds the result of `evaluate`, the columns' importance and the
        learned weights.
    label : column name or array-like of shape (n_rows,), optional
        Names the rows, and stays out of the distance.
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the table. By default `Gower()`. If it has no weights, the clusters
        choose their own.
    emphasis : dict, optional
        Column name to a factor that multiplies its weight, for some columns only. Use it with
        `weights="balanced"`, or with clusters that choose their own weights. Given `clusters`
        keep their own emphasis.
    title : str, default="Similar rows"
        The page's heading.
    layout : {"auto", "mds", "tsne", "umap"}, default="auto"
        How the map is drawn. "auto" is t-SNE where MDS would lose many of each row's nearest.
        "umap" needs umap-learn.
    n_neighbors : int, default=5
        How many nearest rows to show, at most 20. They always come from the whole table.
    n_clusters : int or "auto", default="auto"
        As for `EmbeddedKMeans`, and at most 50.
    clusters : EmbeddedKMeans, optional
        In place of `n_clusters`. One that was fitted on this table is shown as it is, with its
        names. Of any other, a copy is fitted on the report's columns.
    max_rows : int, default=10000
        The map of a longer table is a sample. It is made smaller if the page would pass 15 MB.
    evaluate : bool, default=True
        If false, the target is only shown, which is much quicker.
    target_type : {"auto", "regression", "classification"}, default="auto"
        Whether the target is a quantity or classes, as for `NeighborFeatures`. The clusters give
        its mean or its shares as `EmbeddedKMeans.describe` does.
    group_column : column name, optional
        Rows of one group do not see each other's targets, as for `NeighborFeatures`. The column
        stays out of the distance.
    time_column : column name, optional
        A row sees only the targets of earlier rows, as for `NeighborFeatures`.
    random_state : int, RandomState or None, default=0
        Decides the sample, the map, the clusters and the folds.
    n_jobs : int, default=-1
        Threads; -1 means one for each core.
    origin : nearkin.reporting.data.Origin, optional
        For a table from a file: its cells as they are written there, and how they were read.

    Returns
    -------
    ReportPage
        Call its `save`, or end a notebook cell with it. It also has the page's `html`, the table's
        `n_rows`, the map's `n_mapped` and `faithfulness`, and the target's `evaluation`.

    See Also
    --------
    MapDisplay : The map alone, on Matplotlib axes.
    similar : The nearest rows, as a frame.
    EmbeddedKMeans : The clusters that the page describes.
    evaluate : Whether neighbour features help to predict a target.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg()[:60]
    >>> page = nk.report(cars, label="name", layout="mds", max_rows=40)
    >>> page.n_rows, page.n_mapped
    (60, 40)
    >>> page.save("cars.html")
    """
    check_layout(layout)
    check_count("max_rows", max_rows, 2)
    check_jobs(n_jobs)
    if check_count("n_neighbors", n_neighbors) > _MAX_NEIGHBORS:
        raise InputError(f"A report shows at most {_MAX_NEIGHBORS} neighbours. Ask for fewer.")
    check_option("target_type", target_type, ("auto", "regression", "classification"))
    seed = _as_seed(random_state)
    if metric is None:
        metric = Gower()
    if clusters is None:
        clusters = EmbeddedKMeans(n_clusters, metric, seed, emphasis=emphasis, n_jobs=n_jobs)
    elif not isinstance(clusters, EmbeddedKMeans) or n_clusters != "auto":
        raise InputError(
            "Give an EmbeddedKMeans as ",
            Setting("clusters"),
            ", or else a number as ",
            Setting("n_clusters"),
            ".",
        )
    _check_n_clusters(clusters)

    roles = {"label": label, "target": target, "group": group_column, "time": time_column}
    data = read_report_data(as_table(X), metric, emphasis or {}, roles, origin or Origin())
    # The target comes first, since it is the likeliest to be refused.
    target_results = None
    if target is not None and evaluate:
        target_results = evaluate_target(
            data,
            target_type=target_type,
            group_column=group_column,
            time_column=time_column,
            random_state=seed,
            n_jobs=n_jobs,
        )
    results = compute_results(
        data,
        find_clusters(data, clusters),
        target_results,
        target_type=target_type,
        layout=layout,
        n_neighbors=n_neighbors,
        max_rows=max_rows,
        seed=seed,
        n_jobs=n_jobs,
    )
    return render(results, title)


def _as_seed(random_state: Seed) -> int:
    """A number is passed on as it is, so that the estimators give what they give alone."""
    random = check_random_state(random_state)
    if isinstance(random_state, Integral):
        return int(random_state)
    return int(random.randint(2**31))


def _check_n_clusters(clusters: EmbeddedKMeans) -> None:
    most = clusters.max_clusters if clusters.n_clusters == "auto" else clusters.n_clusters
    if check_count("n_clusters", most) > _MAX_CLUSTERS:
        raise InputError(f"A report shows at most {_MAX_CLUSTERS} clusters. Ask for fewer.")
