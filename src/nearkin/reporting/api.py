"""`report`: a table as a page to look at."""

from collections.abc import Hashable
from numbers import Integral
from typing import Any

from sklearn.utils import check_random_state

from nearkin.cluster.kmeans import EmbeddedKMeans
from nearkin.embedding.base import Seed
from nearkin.embedding.maps import check_layout
from nearkin.metrics.base import Metric
from nearkin.metrics.gower import Gower
from nearkin.reporting.page import ReportPage, render
from nearkin.reporting.results import find_clusters, study, study_target
from nearkin.reporting.subject import Origin, read_subject
from nearkin.runtime.checks import check_count
from nearkin.runtime.threads import check_jobs
from nearkin.supervised.features import NeighborFeatures
from nearkin.table.frames import as_table

_MAX_NEIGHBORS, _MAX_CLUSTERS = 20, 50


def report(
    X: Any,
    target: Any = None,
    label: Any = None,
    *,
    metric: Metric | None = None,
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
    target : column name or array-like of shape (n_rows,), optional
        Stays out of the distance. Adds the weights learned from it, and the result of `evaluate`.
    label : column name or array-like of shape (n_rows,), optional
        Names the rows, and stays out of the distance.
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the table. By default `Gower()`. If it has no weights, the clusters
        choose their own.
    title : str, default="Similar rows"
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
    target_type, group_column, time_column
        As for `NeighborFeatures`.
    random_state : int, RandomState or None, default=0
    n_jobs : int, default=-1
        Threads; -1 means one for each core.
    origin : nearkin.reporting.subject.Origin, optional
        For a table from a file: its cells as they are written there, and how they were read.

    Returns
    -------
    ReportPage
        Call its `save`, or end a notebook cell with it.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.report(nk.datasets.load_auto_mpg(), label="name").n_mapped
    398
    """
    check_layout(layout)
    check_count("max_rows", max_rows, 2)
    check_jobs(n_jobs)
    if check_count("n_neighbors", n_neighbors) > _MAX_NEIGHBORS:
        raise ValueError(f"A report shows at most {_MAX_NEIGHBORS} neighbours. Ask for fewer.")
    # A number is passed on as it is, so that the estimators give what they give alone.
    drawn = check_random_state(random_state).randint(2**31)
    seed = int(random_state if isinstance(random_state, Integral) else drawn)
    metric = Gower() if metric is None else metric
    if clusters is None:
        clusters = EmbeddedKMeans(n_clusters, metric, seed, n_jobs=n_jobs)
    elif not isinstance(clusters, EmbeddedKMeans) or n_clusters != "auto":
        raise ValueError("Give an EmbeddedKMeans as clusters, or else a number as n_clusters.")
    most = clusters.max_clusters if clusters.n_clusters == "auto" else clusters.n_clusters
    if check_count("n_clusters", most) > _MAX_CLUSTERS:
        raise ValueError(f"A report shows at most {_MAX_CLUSTERS} clusters. Ask for fewer.")

    roles = {"label": label, "target": target, "group": group_column, "time": time_column}
    subject = read_subject(as_table(X), metric, roles, origin or Origin())
    of_target = None
    if target is not None and evaluate:  # first, as the likeliest to be refused
        features = NeighborFeatures(
            metric=subject.adapted(metric),
            target_type=target_type,
            group_column=group_column,
            time_column=time_column,
            random_state=seed,
            n_jobs=n_jobs,
        )
        of_target = study_target(subject, features)
    findings = study(
        subject,
        find_clusters(subject, clusters),
        of_target,
        layout=layout,
        n_neighbors=n_neighbors,
        max_rows=max_rows,
        seed=seed,
        n_jobs=n_jobs,
    )
    return render(findings, title)
