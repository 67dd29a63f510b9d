"""`EmbeddedKMeans`: clusters of a mixed table."""

from typing import Any, Self, get_args

import numpy as np
from numpy.random import RandomState
from scipy.spatial.distance import pdist, squareform
from sklearn.base import ClusterMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.embedding import silhouettes
from nearkin.embedding.base import (
    Embedding,
    Seed,
    VectorEstimator,
    detached,
    sample_distinct,
    sample_positions,
)
from nearkin.embedding.bourgain import BourgainEmbedding
from nearkin.embedding.kernels import fill_euclidean
from nearkin.embedding.landmarks import LandmarkEmbedding
from nearkin.embedding.null_model import without_clusters
from nearkin.embedding.profiles import Relation, make_profiles
from nearkin.embedding.weights import cluster_weights
from nearkin.metrics.base import Metric, fit_own_metric
from nearkin.metrics.gower import Gower
from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.checks import check_count, check_option
from nearkin.runtime.progress import listening, stage
from nearkin.runtime.state import Node, read_labels, read_name, read_value, write_value
from nearkin.runtime.threads import check_jobs, serial_libraries
from nearkin.table.estimator import CLUSTER
from nearkin.table.frames import Table, as_table
from nearkin.table.parameters import read_fitted, write_fitted
from nearkin.table.rows import Rows

_N_COMPONENTS = 64
_SILHOUETTE_ROWS = 1500
_CENTRE_ROWS = 20_000  # or 100 for each cluster, if that is more
_N_STARTS, _CHANCE_STARTS = 10, 4
_N_CHANCE_TABLES = 3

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
    "median": read_value,
    "median_elsewhere": read_value,
    "condition": lambda node: node.of(str),
    "text": lambda node: node.of(str),
}


class EmbeddedKMeans(ClusterMixin, VectorEstimator):
    """k-means on an embedding of a mixed table, with a description of each cluster.

    k-means divides any table. To tell whether the clusters are real, their silhouette is set
    against that of random tables which resemble this one but have no clusters.

    Parameters
    ----------
    n_clusters : int or "auto", default="auto"
        "auto" takes the number whose silhouette, on at most 1,500 rows, beats chance by most.
    metric : Gower or CosineJaccard, optional
        Copied and fitted on the training table. By default `Gower(weights="balanced")`; keep
        those weights in a `Gower` of your own, or the categories will decide the clusters.
    random_state : int, RandomState or None, default=0
    max_clusters : int, default=10
        The most that "auto" tries.
    method : {"landmark", "bourgain"}, default="landmark"
        The embedding.
    n_jobs : int, default=-1
        Threads; -1 means one for each core. Results do not depend on it.

    Attributes
    ----------
    n_clusters_ : int
        Under "auto" it is 1 only for fewer than four rows, or rows that are all alike.
    labels_ : ndarray of shape (n_rows,)
        Each training row's cluster. The larger clusters come first.
    has_clusters_ : bool
        Whether the silhouette clearly beats chance. If not, the clusters are arbitrary slices.
    silhouette_, chance_silhouette_ : float
        The silhouette of these clusters, and the best that as many reach in three random tables.
    trials_ : list of dict
        "n_clusters", "silhouette" and "chance_silhouette" for each number that was tried.
    typical_rows_ : ndarray of shape (n_clusters_,)
        The training position of each cluster's most typical row.
    profiles_ : list of dict
        For each cluster its "size", "share", "typical_row" and "traits": the conditions, such as
        "weight is 3600 or more", that set it apart, the clearest first.
    cluster_centers_ : ndarray of shape (n_clusters_, embedding_.n_features_out_)
    embedding_ : LandmarkEmbedding or BourgainEmbedding
    metric_ : Gower or CosineJaccard
        The fitted metric.
    """

    _prefix = "kin_center_"

    _saved_as = "clusters"

    def __init__(
        self,
        n_clusters: int | str = "auto",
        metric: Metric | None = None,
        random_state: Seed = 0,
        *,
        max_clusters: int = 10,
        method: str = "landmark",
        n_jobs: int | None = -1,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.random_state = random_state
        self.max_clusters = max_clusters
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
        self._forget()
        given = self._check_parameters()
        random = check_random_state(self.random_state)
        metric = Gower(weights="balanced") if self.metric is None else self.metric
        is_balanced = getattr(metric, "weights", None) == "balanced"
        metric, rows = fit_own_metric(metric, as_table(X))
        if is_balanced:
            metric = metric.reweighted(cluster_weights(metric))
        self.embedding_ = self._new_embedding(_draw_seed(random))._fit_encoded(metric, rows)
        sampled = sample_positions(len(rows), _SILHOUETTE_ROWS, random)
        sample = detached(rows, sampled, metric.schema_)
        with listening(None):
            points = self.embedding_._embed(sample)
        with serial_libraries():
            k, starts, self.chance_silhouette_ = self._choose(given, sample, points, random)
            self.cluster_centers_ = self._find_centres(k, starts, rows, random)
        # A centre that wins no row, through rounding, would leave a gap in the labels.
        used, self.labels_ = np.unique(self._nearest_centres(rows), return_inverse=True)
        self.cluster_centers_ = self.cluster_centers_[used]
        self.silhouette_ = silhouettes.silhouette(squareform(pdist(points)), self.labels_[sampled])
        self.has_clusters_ = self.silhouette_ > self.chance_silhouette_ * silhouettes.margin(
            len(sample)
        )
        self.profiles_ = make_profiles(metric, rows, self.labels_, random)
        return self._restore()

    def _restore(self) -> Self:
        """Rebuild all that follows from the learned attributes."""
        self.metric_ = self.embedding_.metric_
        self.n_clusters_ = self.n_features_out_ = len(self.cluster_centers_)
        self.typical_rows_ = np.array([profile["typical_row"] for profile in self.profiles_])
        self.metric_.schema_.describe_input(self)
        return self

    def predict(self, X: Any) -> Ints:
        """The cluster whose centre is nearest to each row.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        return self._nearest_centres(self._encode(X))

    def transform(self, X: Any) -> Any:
        """Each row's distance, in the embedding, to each centre.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)

        Returns
        -------
        ndarray of shape (n_rows, n_clusters_)
        """
        rows = self._encode(X)
        out = self._new_output(len(rows))

        def measure(block: slice, points: Floats) -> None:
            fill_euclidean(points, self.cluster_centers_, out[block])

        self.embedding_._visit(rows, measure, self.n_jobs)
        return out

    def describe(self, n_traits: int = 3) -> str:
        """The clusters in words.

        Parameters
        ----------
        n_traits : int, default=3
            The most to list for a cluster. With 0, only the verdict on the silhouette is given.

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
        for profile in self.profiles_ if n_traits else []:
            size = f"{profile['size']:,} {'row' if profile['size'] == 1 else 'rows'}"
            lines.append(f"Cluster {profile['cluster']}: {size} ({profile['share']:.0%})")
            lines += [f"  {trait['text']}" for trait in profile["traits"][:n_traits]]
        return "\n".join(lines)

    def _new_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        if method == "transform":
            return super()._new_columns(table, method)
        return {CLUSTER: self.predict(table)}

    def _save(self) -> dict[str, Any]:
        return {
            "embedding": write_fitted(self.embedding_),
            "centers": self.cluster_centers_,
            "labels": self.labels_,
            "silhouette": float(self.silhouette_),
            "chance_silhouette": float(self.chance_silhouette_),
            "has_clusters": bool(self.has_clusters_),
            "trials": _write_records(self.trials_, _TRIAL),
            "typical_rows": self.typical_rows_,
            "traits": [_write_records(profile["traits"], _TRAIT) for profile in self.profiles_],
        }

    def _load(self, node: Node) -> None:
        embedding = self.embedding_ = read_fitted(node["embedding"], Embedding)  # type: ignore[type-abstract]
        self.cluster_centers_ = node["centers"].floats(None, embedding.n_features_out_)
        k = len(self.cluster_centers_)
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
        self._restore()

    def _check_parameters(self) -> int | None:
        """Return the number of clusters, if it is given."""
        check_count("max_clusters", self.max_clusters, 2)
        check_option("method", self.method, ("landmark", "bourgain"))
        check_jobs(self.n_jobs)
        if self.n_clusters == "auto":
            return None
        return check_count("n_clusters, unless 'auto',", self.n_clusters)

    def _new_embedding(self, seed: int) -> Embedding:
        if self.method == "bourgain":
            return BourgainEmbedding(random_state=seed, max_set_size=16, n_jobs=self.n_jobs)
        return LandmarkEmbedding(
            _N_COMPONENTS, random_state=seed, stretch=False, n_jobs=self.n_jobs
        )

    def _choose(
        self, given: int | None, sample: Rows, points: Floats, random: RandomState
    ) -> tuple[int, Floats, float]:
        """Set `trials_`; return the best's number of clusters, centres and silhouette by chance."""
        most = min(self.max_clusters, len(sample) // 2, silhouettes.count_distinct(points))
        candidates = [given] if given else list(range(2, most + 1)) or [1]
        advance = stage("Judging the clusters", 1 + _N_CHANCE_TABLES)
        centres, found = silhouettes.trials(points, candidates, _N_STARTS, _draw_seed(random))
        advance(1)
        metric, by_chance = self.embedding_.metric_, np.zeros(len(candidates))
        for _ in range(_N_CHANCE_TABLES):
            rows = without_clusters(sample, metric.schema_, random)
            with listening(None):
                embedded = clone(self.embedding_)._fit_encoded(metric, rows)._embed(rows)
            trials = silhouettes.trials(embedded, candidates, _CHANCE_STARTS, _draw_seed(random))
            by_chance = np.maximum(by_chance, trials[1])
            advance(1)
        self.trials_ = [
            {"n_clusters": k, "silhouette": float(own), "chance_silhouette": float(chance)}
            for k, own, chance in zip(candidates, found, by_chance, strict=True)
        ]
        best = silhouettes.best_trial(found, by_chance, len(sample))
        return candidates[best], centres[best], float(by_chance[best])

    def _find_centres(self, k: int, starts: Floats, rows: Rows, random: RandomState) -> Floats:
        """Refine the trial's centres on a larger sample. The largest cluster's comes first."""
        size = max(_CENTRE_ROWS, 100 * k)
        # Distinct rows join in, because a sample of a table full of ties may have too few.
        chosen = np.union1d(
            sample_positions(len(rows), size, random), sample_distinct(rows, k, random)
        )
        with listening(None):
            points = self.embedding_._embed(rows.take(chosen))
        if (n_distinct := silhouettes.count_distinct(points)) < k:
            raise ValueError(
                f"n_clusters={k} needs as many rows that differ, but the table (n_samples="
                f"{len(rows)}) has {n_distinct}. Ask for fewer clusters."
            )
        # A fresh start could end in other clusters than those whose silhouette was judged.
        start = starts if len(starts) == k else _N_STARTS
        centres, labels = silhouettes.k_means(points, k, start, _draw_seed(random))
        return centres[np.argsort(-np.bincount(labels, minlength=k), kind="stable")]

    def _nearest_centres(self, rows: Rows) -> Ints:
        labels = np.empty(len(rows), np.int64)

        def assign(block: slice, points: Floats) -> None:
            distances = np.empty((len(points), len(self.cluster_centers_)))
            fill_euclidean(points, self.cluster_centers_, distances)
            labels[block] = distances.argmin(axis=1)

        self.embedding_._visit(rows, assign, self.n_jobs)
        return labels


def _draw_seed(random: RandomState) -> int:
    return int(random.randint(2**31 - 1))


def _write_records(records: list[Any], readers: dict[str, Any]) -> list[dict[str, Any]]:
    return [{key: write_value(record[key]) for key in readers} for record in records]


def _read_records(node: Node, readers: dict[str, Any]) -> list[Any]:
    return [{key: read(entry[key]) for key, read in readers.items()} for entry in node.entries()]
