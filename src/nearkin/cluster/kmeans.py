"""`EmbeddedKMeans`: clusters of a mixed table."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self, get_args

import numpy as np
from numpy.random import RandomState
from scipy.spatial.distance import cdist, pdist, squareform
from sklearn.base import ClusterMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.cluster import silhouettes
from nearkin.cluster.mixture import Mixture, cluster_means, find_elbow, refine, refit, suits
from nearkin.cluster.partition import Reach
from nearkin.cluster.profiles import Relation, make_profiles, summarise_target
from nearkin.cluster.silhouettes import draw_seed
from nearkin.cluster.weights import ColumnUse, column_uses, fit_cluster_metric
from nearkin.embedding.base import (
    Embedding,
    Seed,
    VectorEstimator,
    sample_distinct,
    sample_positions,
)
from nearkin.embedding.bourgain import BourgainEmbedding
from nearkin.embedding.landmarks import LandmarkEmbedding
from nearkin.metrics.base import Metric
from nearkin.metrics.gower import Gower
from nearkin.runtime.arrays import Array, Bools, Floats, Ints
from nearkin.runtime.checks import check_count, check_option
from nearkin.runtime.messages import InputError, Setting, counted
from nearkin.runtime.progress import listening, stage
from nearkin.runtime.state import Node, read_labels, read_name, read_value, write_value
from nearkin.runtime.threads import check_jobs, run_blocks, serial_libraries
from nearkin.table.estimator import CLUSTER
from nearkin.table.frames import Table, as_table, make_frame
from nearkin.table.parameters import read_fitted, write_fitted
from nearkin.table.rows import Rows

CLUSTER_NAME, MISFIT = "kin_cluster_name", "kin_misfit"

_N_COMPONENTS = 64
_SILHOUETTE_ROWS = 1500
_CENTRE_ROWS = 20_000  # or 100 for each cluster, if that is more
_BLOCK_CELLS = 2**18

_TRIAL = {
    "n_clusters": lambda node: node.integer(1),
    "silhouette": Node.number,
    "chance_silhouette": Node.number,
}
_TRAIT = {
    "column": read_name,
    "relation": lambda node: node.choice(get_args(Relation)),
    "values": read_labels,
    "share": Node.number,
    "share_elsewhere": Node.number,
    "n_counted": lambda node: None if node.data is None else node.integer(1),
    "median": read_value,
    "median_elsewhere": read_value,
    "condition": lambda node: node.of(str),
    "text": lambda node: node.of(str),
}


class EmbeddedKMeans(ClusterMixin, VectorEstimator):
    """k-means on an embedding of a mixed table, refined as a mixture model, and described.

    k-means divides any table. To tell whether the clusters are real, their silhouette is set
    against that of a null model: random tables that resemble this one but have no clusters.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        "auto" takes the number whose silhouette, on at most 1,500 rows, beats chance by most,
        or a number that beats chance and after which mixtures suddenly stop gaining.
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the training table; by default `Gower()`. If it has no weights, a
        column counts as far as it is related to another or has several peaks. If its scale is
        "auto", skewed amounts are compared by ratio. Weights or a scale that it has are obeyed.
    random_state : int, RandomState or None, default=0
    max_clusters : int, default=10
        The most that "auto" tries.
    emphasis : dict, optional
        Column name to a factor, for some columns only. Such a column counts that many times as
        much as the most relevant one, and the others as the evidence says. If the metric has
        weights, the factors multiply them.
    method : {"landmark", "bourgain"}, default="landmark"
        The embedding. Under "bourgain", k-means' result is not refined.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.

    Attributes
    ----------
    n_clusters_ : int
        Under "auto" it is 1 only for fewer than four rows, or rows that are all alike.
    labels_ : ndarray of shape (n_rows,)
        Each training row's cluster. The larger clusters come first.
    names_ : list of str
        Those given to `rename`, and otherwise "Cluster 0", "Cluster 1", ...
    has_clusters_ : bool
        Whether the silhouette beats chance, and either it or that of k-means does so clearly.
        If not, the clusters are arbitrary slices.
    silhouette_, chance_silhouette_ : float
        The silhouette of these clusters, and the best that as many reach in three random tables.
    trials_ : list of dict
        "n_clusters", "silhouette" and "chance_silhouette" for each number that was tried.
    typical_rows_ : ndarray of shape (n_clusters_,)
        The training position of each cluster's most typical row, its medoid.
    profiles_ : list of dict
        For each cluster its "size", "share", "typical_row" and "traits": the conditions, such as
        "weight is 3600 or more", that set it apart, the clearest first.
    cluster_centers_ : ndarray of shape (n_clusters_, embedding_.n_features_out_)
        Each cluster's mean in the embedding.
    embedding_ : LandmarkEmbedding or BourgainEmbedding
    metric_ : Gower or CosineJaccard
        The fitted metric.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg().drop(columns="name")
    >>> nk.EmbeddedKMeans(2).fit(cars).rename(["light", "heavy"]).names_
    ['light', 'heavy']
    """

    _prefix = "kin_center_"

    saved_as = "clusters"
    labels_: Ints

    def __init__(
        self,
        n_clusters: int | str = "auto",
        metric: Metric | None = None,
        random_state: Seed = 0,
        *,
        max_clusters: int = 10,
        emphasis: Mapping[Hashable, float] | None = None,
        method: str = "landmark",
        n_jobs: int | None = -1,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.random_state = random_state
        self.max_clusters = max_clusters
        self.emphasis = emphasis
        self.method = method
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find and describe the clusters.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
        y : ignored

        Returns
        -------
        self
        """
        self.forget_fit()
        given = self._check_parameters()
        random, table = check_random_state(self.random_state), as_table(X)
        with serial_libraries():
            metric = Gower() if self.metric is None else self.metric
            metric, every, kept = fit_cluster_metric(
                metric, table, self.emphasis, draw_seed(random)
            )
        rows = every if len(kept) == len(every) else every.take(kept)
        self.embedding_ = self._new_embedding(draw_seed(random))._fit_encoded(metric, rows)
        sampled = sample_positions(len(rows), _SILHOUETTE_ROWS, random)
        sample = rows.detached(sampled, metric.space_.schema.set_columns)
        with listening(None):
            points = self.embedding_._embed(sample)
        most = min(self.max_clusters, len(sample) // 2, silhouettes.count_distinct(points))
        numbers = [given] if given else list(range(2, most + 1)) or [1]
        with serial_libraries():
            self.trials_, centres = silhouettes.run_trials(
                self.embedding_, sample, points, numbers, random
            )
            chosen = silhouettes.best_trial(
                self.trials_, len(sample), lambda: self._elbow(sample, points, centres)
            )
            best = self.trials_[chosen]
            self.cluster_centers_, self._mixture = self._fit_clusters(
                best["n_clusters"], centres[chosen], rows, sample, points, random
            )
        self._number_by_size(self._nearest(every))
        with serial_libraries():
            distances = squareform(pdist(points))
            self.silhouette_ = silhouettes.silhouette(distances, self.labels_[kept[sampled]])
        self.chance_silhouette_ = best["chance_silhouette"]
        # The null model is judged by k-means, whose silhouette a mixture does not aim for.
        judged = max(self.silhouette_, best["silhouette"])
        self.has_clusters_ = self.silhouette_ > self.chance_silhouette_ and bool(
            silhouettes.is_real(judged, self.chance_silhouette_, len(sample))
        )
        self.profiles_ = make_profiles(metric, every, self.labels_, random)
        medoids = np.array([profile["typical_row"] for profile in self.profiles_])
        self._reach: Reach | None = Reach.learn(metric, every, self.labels_, medoids)
        self._names: dict[int, str] = {}
        self._library = table.library
        return self._restore()

    def _restore(self) -> Self:
        """Rebuild all that follows from the learned attributes."""
        self.metric_ = self.embedding_.metric_
        self.n_clusters_ = self.n_features_out_ = len(self.cluster_centers_)
        self.typical_rows_ = np.array([profile["typical_row"] for profile in self.profiles_])
        self.names_ = [self._names.get(c, f"Cluster {c}") for c in range(self.n_clusters_)]
        self.metric_.space_.schema.describe_input(self)
        return self

    def predict(self, X: Any) -> Ints:
        """Each row's nearest cluster, even if it fits none: `misfits` tells.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._nearest(self.encode_rows(X))

    def transform(self, X: Any) -> Any:
        """Each row's distance to each cluster: the least is its own.

        Under a mixture its square is -2 times the log probability of the row and the cluster, plus
        a constant for the row. Where k-means' result stands, it is the distance to the centre.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_clusters_)
        """
        rows = self.encode_rows(X)
        out = self._new_output(len(rows))
        self._visit(rows, out.__setitem__)
        return out

    def misfits(self, X: Any) -> Bools:
        """Whether each row fits no cluster: it lies beyond the reach of every typical row.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of bool, of shape (n_rows,)
            Hardly ever true for more than 1% of the training rows.
        """
        rows = self.encode_rows(X)
        if self._reach is None:
            raise ValueError("A model of format 1 cannot tell misfits. Fit it again.")
        return self._reach.excludes(self.metric_, rows)

    def rename(self, names: Sequence[str] | Mapping[int, str]) -> Self:
        """Name the clusters. `save` keeps the names, and `nearkin apply` writes them.

        Parameters
        ----------
        names : list, dict or Series
            A name for each cluster, or a mapping from some clusters' numbers to their names.

        Returns
        -------
        self
        """
        check_is_fitted(self)
        k = self.n_clusters_
        if hasattr(names, "items"):  # a pandas Series too, which goes by its index
            names = dict(names.items())
        else:
            if isinstance(names, str) or len(names) != k:
                raise ValueError(f"Give a list of {k} names, or a dict by number; got {names!r}.")
            names = dict(enumerate(names))
        for number, name in names.items():
            if number not in range(k):
                raise ValueError(f"There is no cluster {number!r}. They run from 0 to {k - 1}.")
            if not (isinstance(name, str) and name.strip() and name.isprintable()):
                raise ValueError(f"A cluster's name must be a line of text; got {name!r}.")
        every = [names.get(number, name) for number, name in enumerate(self.names_)]
        if twice := [name for name in every if every.count(name) > 1]:
            raise ValueError(f"Two clusters would be named {twice[0]!r}. Give each its own name.")
        self._names |= {int(number): str(name) for number, name in names.items()}
        return self._restore()

    def profile_table(self) -> Any:
        """`profiles_` as a frame of the training table's library, with a row for each trait.

        Returns
        -------
        DataFrame
            `cluster`, `name`, `size` and `typical_row`; then the trait's `column`, `condition`,
            `share`, `share_elsewhere` and `n_counted`. Those are empty in the one row of a cluster
            that has no trait.
        """
        check_is_fitted(self)
        keys = ("column", "condition", "share", "share_elsewhere", "n_counted")
        records = [
            (each["cluster"], name, each["size"], each["typical_row"], *map(trait.get, keys))
            for each, name in zip(self.profiles_, self.names_, strict=True)
            for trait in [{**t, "column": str(t["column"])} for t in each["traits"]] or [{}]
        ]
        return self._frame(("cluster", "name", "size", "typical_row", *keys), records)

    def column_table(self) -> Any:
        """How much each compared column counted, and on what scale.

        Returns
        -------
        DataFrame
            `column`, `kind`, `scale` ("linear", "log" or "rank"; empty for categories and sets),
            `weight`, and `share` of the average distance, the largest first. `CosineJaccard` has
            no shares.
        """
        check_is_fitted(self)
        return self._frame(ColumnUse._fields, column_uses(self.metric_))

    def describe(self, n_traits: int = 3, target: Any = None) -> str:
        """The clusters in words.

        Parameters
        ----------
        n_traits : int, default=3
            The most to list for a cluster. With 0, only the verdict on the silhouette is given.
        target : array-like of shape (n_rows,), optional
            An outcome of the training rows, to sum up for each cluster.

        Returns
        -------
        str
        """
        check_is_fitted(self)
        check_count("n_traits", n_traits, 0)
        figures = (
            f"silhouette {self.silhouette_:.2f}, against {self.chance_silhouette_:.2f} by chance"
        )
        if self.has_clusters_:
            lines = [f"{self.n_clusters_} clusters ({figures})."]
        elif self.n_clusters_ > 1:
            lines = [
                f"No real clusters ({figures}): the {self.n_clusters_} groups are only slices."
            ]
        else:
            lines = ["No real clusters: all rows are in one group."]
        outcomes = [] if target is None else summarise_target(target, self.labels_)
        for c, profile in enumerate(self.profiles_ if n_traits else []):
            size = f"{counted(profile['size'], 'row')} ({profile['share']:.0%})"
            lines.append(f"{self.names_[c]}: {size}")
            lines += [f"  {trait['text']}" for trait in profile["traits"][:n_traits]]
            lines += [f"  Target: {outcomes[c]}"] if outcomes else []
        return "\n".join(lines)

    def _frame(self, names: Sequence[str], records: Sequence[tuple[Any, ...]]) -> Any:
        columns = map(list, zip(*records, strict=True))
        return make_frame(dict(zip(names, columns, strict=True)), self._library)

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        if method == "transform":
            return super().compute_columns(table, method)
        rows = self.encode_rows(table)
        columns: dict[str, Array] = {CLUSTER: self._nearest(rows)}
        if method is None and self._names:
            columns[CLUSTER_NAME] = np.array(self.names_)[columns[CLUSTER]]
        if method is None and self._reach is not None:
            columns[MISFIT] = self._reach.excludes(self.metric_, rows)
        return columns

    def save_state(self) -> dict[str, Any]:
        return {
            "embedding": write_fitted(self.embedding_),
            "centers": self.cluster_centers_,
            "mixture": self._mixture and self._mixture.save(),
            "reach": self._reach and self._reach.save(),
            "names": [self._names.get(c) for c in range(self.n_clusters_)],
            "library": self._library,
            "labels": self.labels_,
            "silhouette": float(self.silhouette_),
            "chance_silhouette": float(self.chance_silhouette_),
            "has_clusters": bool(self.has_clusters_),
            "trials": _write_records(self.trials_, _TRIAL),
            "typical_rows": self.typical_rows_,
            "traits": [_write_records(profile["traits"], _TRAIT) for profile in self.profiles_],
        }

    def load_state(self, node: Node) -> None:
        embedding = self.embedding_ = read_fitted(node["embedding"], Embedding)  # type: ignore[type-abstract]
        self.cluster_centers_ = node["centers"].floats(None, embedding.n_features_out_)
        k, reach = len(self.cluster_centers_), node.optional("reach")
        mixture = node.optional("mixture")
        self._mixture = None if mixture is None else Mixture.load(mixture, embedding.metric_, k)
        self._reach = None if reach is None else Reach.load(reach, embedding.metric_, k)
        self._names, self._library = {}, node["library"].of(str)
        labels = self.labels_ = node["labels"].integers(None, below=k)
        typical = node["typical_rows"].integers(k, below=len(labels))
        are_own = k and np.array_equal(labels[typical], np.arange(k))
        node["typical_rows"].require(are_own, "name a row of each cluster")
        self.silhouette_ = node["silhouette"].number()
        self.chance_silhouette_ = node["chance_silhouette"].number()
        self.has_clusters_ = node["has_clusters"].of(bool)
        self.trials_ = _read_records(node["trials"], _TRIAL)
        sizes = np.bincount(labels).tolist()
        self.profiles_ = [
            {
                "cluster": cluster,
                "size": sizes[cluster],
                "share": sizes[cluster] / len(labels),
                "typical_row": int(typical[cluster]),
                "traits": _read_records(traits, _TRAIT),
            }
            for cluster, traits in enumerate(node["traits"].entries(k))
        ]
        names = enumerate(node["names"].entries(k))
        self._restore().rename({c: name.of(str) for c, name in names if name.data is not None})

    def _check_parameters(self) -> int | None:
        """Return the number of clusters, if it is given."""
        check_count("max_clusters", self.max_clusters, 2)
        check_option("method", self.method, ("landmark", "bourgain"))
        check_jobs(self.n_jobs)
        if self.n_clusters == "auto":
            return None
        return check_count("n_clusters", self.n_clusters)

    def _new_embedding(self, seed: int) -> Embedding:
        if self.method == "bourgain":
            return BourgainEmbedding(random_state=seed, max_set_size=16, n_jobs=self.n_jobs)
        return LandmarkEmbedding(
            _N_COMPONENTS, random_state=seed, stretch=False, n_jobs=self.n_jobs
        )

    def _elbow(self, sample: Rows, points: Floats, centres: list[Floats]) -> int | None:
        metric = self.embedding_.metric_
        if self.method == "landmark" and suits(metric, len(centres[-1])):
            return find_elbow(metric, sample, points, centres)
        return None

    def _fit_clusters(
        self, k: int, starts: Floats, rows: Rows, sample: Rows, points: Floats, random: RandomState
    ) -> tuple[Floats, Mixture | None]:
        """The centres and any mixture: from the trial's centres, and then on a larger sample."""
        size = max(_CENTRE_ROWS, 100 * k)
        # Distinct rows join in, because a sample of a table full of ties may have too few.
        chosen = np.union1d(
            sample_positions(len(rows), size, random), sample_distinct(rows, k, random)
        )
        larger = rows.take(chosen)
        with listening(None):
            placed = points if len(chosen) == len(sample) else self.embedding_._embed(larger)
        if (n_distinct := silhouettes.count_distinct(placed)) < k:
            raise InputError(
                Setting("n_clusters", k),
                f" needs as many rows that differ, but the table (n_samples={len(rows)}) has "
                f"{n_distinct}. Ask for fewer clusters.",
            )
        metric, mixture = self.embedding_.metric_, None
        if self.method == "landmark" and suits(metric, k) and len(starts) == k:
            mixture = refine(metric, sample, points, starts, random)
        if mixture is not None:
            mixture = refit(mixture, larger) if len(larger) > len(sample) else mixture
            centres = cluster_means(placed, mixture.distances(larger).argmin(axis=1))
            if len(centres) == k:
                return centres, mixture
        # A fresh start could end in other clusters than those whose silhouette was judged.
        start = starts if len(starts) == k else silhouettes.N_STARTS
        return silhouettes.k_means(placed, k, start, draw_seed(random))[0], None

    def _number_by_size(self, labels: Ints) -> None:
        """Set `labels_`. A centre that wins no row, through rounding, is dropped."""
        sizes = np.bincount(labels)
        order = np.argsort(-sizes, kind="stable")
        kept = order[: np.count_nonzero(sizes)]
        self.cluster_centers_ = self.cluster_centers_[kept]
        self._mixture = self._mixture and self._mixture.take(kept)
        self.labels_ = np.argsort(order)[labels]

    def _nearest(self, rows: Rows) -> Ints:
        labels = np.empty(len(rows), np.int64)
        self._visit(rows, lambda block, found: labels.__setitem__(block, found.argmin(axis=1)))
        return labels

    def _visit(self, rows: Rows, use: Callable[[slice, Floats], None]) -> None:
        """Call `use(block, distances to the clusters)` for blocks of the rows."""
        if (mixture := self._mixture) is None:
            self.embedding_._visit(
                rows, lambda block, at: use(block, cdist(at, self.cluster_centers_)), self.n_jobs
            )
            return
        advance = stage("Assigning rows", len(rows))

        def work(start: int, stop: int) -> None:
            block = slice(start, stop)
            use(block, mixture.distances(rows.take(block)))
            advance(stop - start)

        largest = max(256, _BLOCK_CELLS // rows.values.shape[1])
        run_blocks(work, len(rows), self.n_jobs, smallest=256, largest=largest)


def _write_records(records: list[Any], readers: dict[str, Any]) -> list[dict[str, Any]]:
    return [{key: write_value(record[key]) for key in readers} for record in records]


def _read_records(node: Node, readers: dict[str, Any]) -> list[Any]:
    return [{key: read(entry[key]) for key, read in readers.items()} for entry in node.entries()]
