"""`report`: a table as a page to look at."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

from sklearn.utils import check_random_state

from nearkin.embedding.base import Seed
from nearkin.embedding.clusters import EmbeddedKMeans
from nearkin.metrics.base import Metric
from nearkin.metrics.gower import Gower
from nearkin.reporting.findings import Request, study
from nearkin.reporting.limits import DEFAULT_MAX_ROWS
from nearkin.reporting.page import Report, render
from nearkin.reporting.subject import Origin
from nearkin.table.frames import as_table


def report(
    X: Any,
    target: Any = None,
    label: Any = None,
    *,
    metric: Metric | None = None,
    title: str = "Similar rows",
    layout: str = "mds",
    n_neighbors: int = 5,
    n_clusters: int | str = "auto",
    max_rows: int = DEFAULT_MAX_ROWS,
    evaluate: bool = True,
    target_type: str = "auto",
    group_column: Hashable | None = None,
    time_column: Hashable | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = -1,
) -> Report:
    """Make a page with a map of the rows, each one's nearest rows, and the clusters.

    The page is one file that works offline. It contains the cells of the rows that it shows, those
    of ignored columns too, so drop from `X` whatever its readers must not see.

    Parameters
    ----------
    X : DataFrame or ndarray of shape (n_rows, n_columns)
    target : column name or array-like of shape (n_rows,), optional
        Stays out of the distance. Adds the weights learned from it, and the result of `evaluate`.
    label : column name or array-like of shape (n_rows,), optional
        Names the rows, and stays out of the distance.
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the table. By default `Gower()`. If it has no weights, the clusters
        use balanced ones.
    title : str, default="Similar rows"
    layout : {"mds", "tsne", "umap"}, default="mds"
        How the map is drawn. "umap" needs umap-learn.
    n_neighbors : int, default=5
        How many nearest rows to show, at most 20. They always come from the whole table.
    n_clusters : int or "auto", default="auto"
        As for `EmbeddedKMeans`, and at most 50.
    max_rows : int, default=10000
        The map of a longer table is a sample. It is made smaller if the page would pass 15 MB.
    evaluate : bool, default=True
        If false, the target is only shown, which is much quicker.
    target_type, group_column, time_column
        As for `NeighborFeatures`.
    random_state : int, RandomState or None, default=0
    n_jobs : int, default=-1
        Threads; -1 means one for each core.

    Returns
    -------
    Report
        Call its `save`, or end a notebook cell with it.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.report(nk.datasets.load_auto_mpg(), label="name").n_mapped
    398
    """
    drawn = check_random_state(random_state).randint(2**31)
    metric = Gower() if metric is None else metric
    # A number is passed on as it is, so that the estimators give what they give alone.
    seed = int(random_state if isinstance(random_state, Integral) else drawn)
    request = Request(
        metric=metric,
        clusters=EmbeddedKMeans(n_clusters, metric, seed, n_jobs=n_jobs),
        target=target,
        label=label,
        layout=layout,
        n_neighbors=n_neighbors,
        max_rows=max_rows,
        evaluate=evaluate,
        target_type=target_type,
        group_column=group_column,
        time_column=time_column,
        seed=seed,
        n_jobs=n_jobs,
    )
    return render(study(as_table(X), request, Origin()), title)
