"""`EmbeddedKMeans`: clusters of a mixed table."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self, get_args

import numpy as np
from numpy.random import RandomState
from scipy.spatial.distance import pdist, squareform
from sklearn.base import ClusterMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from nearkin.cluster.conditions import Relation
from nearkin.cluster.mixture import (
    Mixture,
    cluster_means,
    find_elbow,
    fit_mixture,
    refit_mixture,
    suits_mixture,
)
from nearkin.cluster.null_model import null_table
from nearkin.cluster.outcomes import summarise_target
from nearkin.cluster.partition import Partition, Reach
from nearkin.cluster.profiles import Profile, make_profile, make_profiles
from nearkin.cluster.silhouettes import (
    N_STARTS,
    Trial,
    beats_chance,
    best_trial,
    count_distinct,
    k_means,
    run_trials,
    silhouette,
)
from nearkin.cluster.weights import ClusterInput, ColumnUse, column_uses, fit_cluster_metric
from nearkin.embedding.base import Embedding, Seed, VectorEstimator
from nearkin.embedding.bourgain import BourgainEmbedding
from nearkin.embedding.embedder import Embedder, draw_seed, sample_distinct, sample_positions
from nearkin.embedding.landmarks import LandmarkEmbedding
from nearkin.metrics.base import Metric
from nearkin.runtime.arrays import Array, Bools, Floats, Ints
from nearkin.runtime.checks import check_count, check_option
from nearkin.runtime.messages import InputError, Setting, counted
from nearkin.runtime.progress import listening
from nearkin.runtime.state import Node, read_labels, read_name, read_value, write_value
from nearkin.runtime.threads import check_jobs, serial_libraries
from nearkin.table.estimator import CLUSTER
from nearkin.table.frames import Table, as_table, make_frame
from nearkin.table.parameters import read_fitted, write_fitted
from nearkin.table.rows import Rows

CLUSTER_NAME = "kin_cluster_name"
MISFIT = "kin_misfit"

_N_COMPONENTS = 64
_SILHOUETTE_ROWS = 1500
_CENTRE_ROWS = 20_000  # or 100 for each cluster, if that is more

# How each entry of a trial, and of a trait, is read from a model file.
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


class _Sample(NamedTuple):
    """The rows on which each number of clusters is tried."""

    positions: Ints  # in the whole table
    rows: Rows
    points: Floats  # in the embedding


class EmbeddedKMeans(ClusterMixin, TransformerMixin, VectorEstimator):
    """Clusters of a mixed table, by k-means on an embedding and then a mixture model.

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
        For the samples, the embedding, the starts of k-means and the null model.
    max_clusters : int, default=10
        The most that "auto" tries.
    emphasis : dict, optional
        Column name to a factor, for some columns only. Such a column counts that many times as
        much as the most relevant one, and the others as the evidence says. If the metric has
        weights, the factors multiply them. A place goes by its pair of names, or by either.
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
        The fitted embedding in which k-means ran.
    partition_ : Partition
        The centres and any mixture as one object, which assigns rows that are already encoded.
    metric_ : Gower or CosineJaccard
        The fitted metric. Its parameters hold the weights and scales that were chosen, so a clone
        that is fitted on the same table gives the same distances.

    See Also
    --------
    LandmarkEmbedding : The embedding, for use with other clustering methods.
    MapDisplay : Draws the clusters.
    report : Makes a page that describes them.

    Notes
    -----
    k-means starts a latent class model, in which the numbers follow a mixture of t distributions
    [1]_, and which is fitted by expectation-maximisation. The number of clusters is judged by the
    mean silhouette [2]_, against a null model as in the gap statistic [3]_.

    References
    ----------
    .. [1] D. Peel and G. J. McLachlan, "Robust mixture modelling using the t distribution",
       Statistics and Computing, 2000.
    .. [2] P. J. Rousseeuw, "Silhouettes: a graphical aid to the interpretation and validation of
       cluster analysis", Journal of Computational and Applied Mathematics, 1987.
    .. [3] R. Tibshirani, G. Walther and T. Hastie, "Estimating the number of clusters in a data
       set via the gap statistic", Journal of the Royal Statistical Society B, 2001.

    Examples
    --------
    >>> import nearkin as nk
    >>> cars = nk.datasets.load_auto_mpg().drop(columns="name")
    >>> clusters = nk.EmbeddedKMeans(2).fit(cars).rename(["light", "heavy"])
    >>> [clusters.names_[label] for label in clusters.predict(cars[13:16])]
    ['heavy', 'light', 'heavy']
    """

    output_prefix = "kin_center_"
    saved_as = "clusters"

    embedding_: Embedding
    labels_: Ints
    trials_: list[Trial]
    profiles_: list[Profile]
    _reach: Reach | None  # None in a model of format 1
    _given_names: dict[int, str]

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
            The training table.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        self.forget_fit()
        self._check_parameters()
        random = check_random_state(self.random_state)
        table = as_table(X)
        with serial_libraries():
            data = fit_cluster_metric(self.metric, table, self.emphasis, draw_seed(random))
        self.embedding_ = self._new_embedding(draw_seed(random))
        self.embedding_.fit_encoded(data.metric, data.originals)

        sample = self._draw_sample(data, random)
        with serial_libraries():
            self.trials_, centres = self._run_trials(data, sample, random)
            chosen = best_trial(
                self.trials_, len(sample.rows), lambda: self._find_elbow(sample, centres)
            )
            trial = self.trials_[chosen]
            partition = self._fit_partition(
                trial["n_clusters"], centres[chosen], data.originals, sample, random
            )
        labels = partition.labels(data.rows, self.n_jobs)
        partition, self.labels_ = _number_by_size(partition, labels)
        self._judge_clusters(trial, sample)

        space = data.metric.space_
        self.profiles_ = make_profiles(space, data.rows, self.labels_, random)
        self.typical_rows_ = np.array([profile["typical_row"] for profile in self.profiles_])
        self._reach = Reach.learn(space, data.rows, self.labels_, self.typical_rows_)
        self._library = table.library
        self._was_number_given = self.n_clusters != "auto"
        self._set_partition(partition)
        return self

    def _check_parameters(self) -> None:
        check_count("max_clusters", self.max_clusters, 2)
        check_option("method", self.method, ("landmark", "bourgain"))
        check_jobs(self.n_jobs)
        if self.n_clusters != "auto":
            check_count("n_clusters", self.n_clusters)

    def _new_embedding(self, seed: int) -> Embedding:
        if self.method == "bourgain":
            return BourgainEmbedding(random_state=seed, max_set_size=16, n_jobs=self.n_jobs)
        return LandmarkEmbedding(
            _N_COMPONENTS, random_state=seed, stretch=False, n_jobs=self.n_jobs
        )

    def _embed_quietly(self, embedder: Embedder, rows: Rows) -> Floats:
        """A sample is too quick to be worth a stage of the progress display."""
        with listening(None):
            return embedder.embed(rows, self.n_jobs)

    def _draw_sample(self, data: ClusterInput, random: RandomState) -> _Sample:
        sampled = sample_positions(len(data.originals), _SILHOUETTE_ROWS, random)
        rows = data.originals.detached(sampled, data.metric.space_.schema.set_columns)
        points = self._embed_quietly(self.embedding_.embedder_, rows)
        return _Sample(data.original_positions[sampled], rows, points)

    def _ks_to_try(self, sample: _Sample) -> list[int]:
        if self.n_clusters != "auto":
            return [int(self.n_clusters)]
        largest = min(self.max_clusters, len(sample.rows) // 2, count_distinct(sample.points))
        return list(range(2, largest + 1)) if largest >= 2 else [1]

    def _run_trials(
        self, data: ClusterInput, sample: _Sample, random: RandomState
    ) -> tuple[list[Trial], list[Floats]]:
        def draw_null_points() -> Floats:
            rows = null_table(sample.rows, data.originals_space, random)
            embedder = self.embedding_.learn_embedder(data.metric.space_, rows)
            return self._embed_quietly(embedder, rows)

        return run_trials(sample.points, draw_null_points, self._ks_to_try(sample), random)

    def _find_elbow(self, sample: _Sample, centres: list[Floats]) -> int | None:
        space = self.embedding_.embedder_.space
        if self.method == "landmark" and suits_mixture(space, len(centres[-1])):
            return find_elbow(space, sample.rows, sample.points, centres)
        return None

    def _fit_partition(
        self, k: int, trial_centres: Floats, rows: Rows, sample: _Sample, random: RandomState
    ) -> Partition:
        """Start from the trial's centres, and go on with a larger sample of the rows."""
        embedder = self.embedding_.embedder_
        larger_rows, larger_points = self._enlarge_sample(k, rows, sample, random)
        has_k_centres = len(trial_centres) == k

        mixture = None
        if self.method == "landmark" and has_k_centres and suits_mixture(embedder.space, k):
            mixture = fit_mixture(embedder.space, sample.rows, sample.points, trial_centres, random)
        if mixture is not None:
            if len(larger_rows) > len(sample.rows):
                mixture = refit_mixture(mixture, larger_rows)
            centres = cluster_means(larger_points, mixture.distances(larger_rows).argmin(axis=1))
            if len(centres) == k:
                return Partition(embedder, centres, mixture)

        # A fresh start could end in other clusters than those whose silhouette was judged.
        start = trial_centres if has_k_centres else N_STARTS
        centres = k_means(larger_points, k, start, draw_seed(random)).centres
        return Partition(embedder, centres, mixture=None)

    def _enlarge_sample(
        self, k: int, rows: Rows, sample: _Sample, random: RandomState
    ) -> tuple[Rows, Floats]:
        """Enough rows to place k centres well, and their points."""
        sampled = sample_positions(len(rows), max(_CENTRE_ROWS, 100 * k), random)
        # Distinct rows join in, because a sample of a table full of ties may have too few.
        larger = rows.take(np.union1d(sampled, sample_distinct(rows, k, random)))
        points = sample.points
        if len(larger) != len(sample.rows):
            points = self._embed_quietly(self.embedding_.embedder_, larger)
        n_distinct = count_distinct(points)
        if n_distinct < k:
            raise InputError(
                Setting("n_clusters", k),
                f" needs as many rows that differ, but the table (n_samples={len(rows)}) has "
                f"{n_distinct}. Ask for fewer clusters.",
            )
        return larger, points

    def _judge_clusters(self, trial: Trial, sample: _Sample) -> None:
        """Set the two silhouettes, and whether the clusters are real."""
        with serial_libraries():
            distances = squareform(pdist(sample.points))
            self.silhouette_ = silhouette(distances, self.labels_[sample.positions])
        self.chance_silhouette_ = trial["chance_silhouette"]
        # The null model is judged by k-means, whose silhouette a mixture does not aim for.
        best = max(self.silhouette_, trial["silhouette"])
        is_clear = beats_chance(best, self.chance_silhouette_, len(sample.rows))
        self.has_clusters_ = is_clear and self.silhouette_ > self.chance_silhouette_

    def _set_partition(self, partition: Partition) -> None:
        """The last step of fitting and of loading."""
        self.set_metric(self.embedding_.metric_)
        self.partition_ = partition
        self.cluster_centers_ = partition.centres
        self.n_clusters_ = len(partition.centres)
        self.n_features_out_ = self.n_clusters_
        self.names_ = [f"Cluster {cluster}" for cluster in range(self.n_clusters_)]
        self._given_names = {}

    def predict(self, X: Any) -> Ints:
        """Each row's nearest cluster, even if it fits none: `misfits` tells.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (n_rows,)
        """
        rows = self.encode_rows(X)
        return self.partition_.labels(rows, self.n_jobs)

    def transform(self, X: Any) -> Any:
        """Each row's distance to each cluster: the least is its own.

        Under a mixture its square is -2 times the log probability of the row and the cluster, plus
        a constant for the row. Where k-means' result stands, it is the distance to the centre.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            Rows with the training table's columns.

        Returns
        -------
        ndarray of shape (n_rows, n_clusters_)
        """
        rows = self.encode_rows(X)
        return self.partition_.distances(rows, self.n_jobs)

    def misfits(self, X: Any) -> Bools:
        """Whether each row fits no cluster: it lies beyond the reach of every typical row.

        Parameters
        ----------
        X : DataFrame or ndarray of shape (n_rows, n_columns)
            Rows with the training table's columns.

        Returns
        -------
        ndarray of bool, of shape (n_rows,)
            Hardly ever true for more than 1% of the training rows.
        """
        rows = self.encode_rows(X)
        if self._reach is None:
            raise ValueError("A model of format 1 cannot tell misfits. Fit it again.")
        return self._reach.excludes(rows)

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
        by_number = _names_by_number(names, self.n_clusters_)
        renamed = [by_number.get(number, name) for number, name in enumerate(self.names_)]
        for name in renamed:
            if renamed.count(name) > 1:
                raise InputError(f"Two clusters would be named {name!r}. Give each its own name.")
        self._given_names |= by_number
        self.names_ = renamed
        return self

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
        cluster_keys = ("cluster", "name", "size", "typical_row")
        trait_keys = ("column", "condition", "share", "share_elsewhere", "n_counted")
        records: list[dict[str, Any]] = []
        for profile, name in zip(self.profiles_, self.names_, strict=True):
            cluster = {**profile, "name": name}
            for trait in profile["traits"]:
                records.append({**cluster, **trait, "column": str(trait["column"])})
            if not profile["traits"]:
                records.append(cluster | dict.fromkeys(trait_keys))
        return self._frame_of(records, cluster_keys + trait_keys)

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
        records = [use._asdict() for use in column_uses(self.metric_.space_)]
        return self._frame_of(records, ColumnUse._fields)

    def describe(self, n_traits: int = 3, target: Any = None, target_type: str = "auto") -> str:
        """The clusters in words.

        Groups that are only slices are described if their number was given, or they were named.

        Parameters
        ----------
        n_traits : int, default=3
            The most to list for a cluster. With 0, only the verdict on the silhouette is given.
        target : array-like of shape (n_rows,), optional
            An outcome of the training rows, to sum up for each cluster.
        target_type : {"auto", "regression", "classification"}, default="auto"
            Whether a target of numbers gets its mean or its values' shares. Under "auto", up to 12
            whole numbers that repeat get shares, since they may be codes; more than 3 get both.

        Returns
        -------
        str
        """
        check_is_fitted(self)
        check_count("n_traits", n_traits, 0)
        outcomes = None if target is None else summarise_target(target, self.labels_, target_type)
        lines = [self._verdict()]
        if n_traits == 0:
            return lines[0]
        if not self.is_worth_describing():
            return f"{lines[0]}\nTo describe them anyway, fit with n_clusters={self.n_clusters_}."
        for cluster, profile in enumerate(self.profiles_):
            size = f"{counted(profile['size'], 'row')} ({profile['share']:.0%})"
            lines.append(f"{self.names_[cluster]}: {size}")
            lines += [f"  {trait['text']}" for trait in profile["traits"][:n_traits]]
            if outcomes is not None:
                lines.append(f"  Target: {outcomes[cluster]}")
        return "\n".join(lines)

    def is_worth_describing(self) -> bool:
        """Whether `describe` goes beyond its verdict. Described slices look like findings.

        Returns
        -------
        bool
            True if the groups are real, their number was given, or one of them was named.
        """
        check_is_fitted(self)
        was_asked_for = self._was_number_given or bool(self._given_names)
        return self.has_clusters_ or was_asked_for or self.n_clusters_ == 1

    def _verdict(self) -> str:
        figures = (
            f"silhouette {silhouette_text(self)}, against {self.chance_silhouette_:.2f} by chance"
        )
        if self.has_clusters_:
            return f"{self.n_clusters_} clusters ({figures})."
        if self.n_clusters_ > 1:
            return f"No real clusters ({figures}): the {self.n_clusters_} groups are only slices."
        return "No real clusters: all rows are in one group."

    def _frame_of(self, records: list[dict[str, Any]], keys: Sequence[str]) -> Any:
        columns = {key: [record[key] for record in records] for key in keys}
        return make_frame(columns, self._library)

    def compute_columns(self, table: Table, method: str | None) -> dict[str, Array]:
        if method == "transform":
            return super().compute_columns(table, method)
        rows = self.encode_rows(table)
        labels = self.partition_.labels(rows, self.n_jobs)
        columns: dict[str, Array] = {CLUSTER: labels}
        if method is None and self._given_names:
            columns[CLUSTER_NAME] = np.array(self.names_)[labels]
        if method is None and self._reach is not None:
            columns[MISFIT] = self._reach.excludes(rows)
        return columns

    def save_state(self) -> dict[str, Any]:
        mixture = self.partition_.mixture
        return {
            "embedding": write_fitted(self.embedding_),
            "centers": self.cluster_centers_,
            "mixture": None if mixture is None else mixture.save(),
            "reach": None if self._reach is None else self._reach.save(),
            "names": [self._given_names.get(cluster) for cluster in range(self.n_clusters_)],
            "library": self._library,
            "asked_for": self._was_number_given,
            "labels": self.labels_,
            "silhouette": float(self.silhouette_),
            "chance_silhouette": float(self.chance_silhouette_),
            "has_clusters": bool(self.has_clusters_),
            "trials": _write_records(self.trials_, _TRIAL),
            "typical_rows": self.typical_rows_,
            "traits": [_write_records(profile["traits"], _TRAIT) for profile in self.profiles_],
        }

    def load_state(self, node: Node) -> None:
        self.embedding_ = read_fitted(node["embedding"], Embedding)  # type: ignore[type-abstract]
        embedder = self.embedding_.embedder_
        centres = node["centers"].floats(None, embedder.width)
        k = len(centres)
        mixture = None
        if node.optional("mixture") is not None:
            mixture = Mixture.load(node["mixture"], embedder.space, k)
        self._reach = None
        if node.optional("reach") is not None:
            self._reach = Reach.load(node["reach"], embedder.space, k)
        self._library = node["library"].of(str)
        self._was_number_given = node["asked_for"].of(bool)
        self._load_profiles(node, k)
        self.silhouette_ = node["silhouette"].number()
        self.chance_silhouette_ = node["chance_silhouette"].number()
        self.has_clusters_ = node["has_clusters"].of(bool)
        self.trials_ = _read_records(node["trials"], _TRIAL)
        self._set_partition(Partition(embedder, centres, mixture))
        names = enumerate(node["names"].entries(k))
        self.rename({cluster: name.of(str) for cluster, name in names if name.data is not None})

    def _load_profiles(self, node: Node, k: int) -> None:
        labels = node["labels"].integers(None, below=k)
        typical = node["typical_rows"].integers(k, below=len(labels))
        are_members = k > 0 and np.array_equal(labels[typical], np.arange(k))
        node["typical_rows"].require(are_members, "name a row of each cluster")
        self.labels_ = labels
        self.typical_rows_ = typical
        sizes = np.bincount(labels).tolist()
        self.profiles_ = [
            make_profile(
                cluster,
                size=sizes[cluster],
                n_rows=len(labels),
                typical_row=int(typical[cluster]),
                traits=_read_records(traits, _TRAIT),
            )
            for cluster, traits in enumerate(node["traits"].entries(k))
        ]


def silhouette_text(clusters: EmbeddedKMeans) -> str:
    """Their silhouette, and that of k-means if they count as real only by that one."""
    text = f"{clusters.silhouette_:.2f}"
    by_chance = clusters.chance_silhouette_
    n_rows = min(len(clusters.labels_), _SILHOUETTE_ROWS)
    if clusters.has_clusters_ and not beats_chance(clusters.silhouette_, by_chance, n_rows):
        for trial in clusters.trials_:
            if trial["n_clusters"] == clusters.n_clusters_:
                text += f", and {trial['silhouette']:.2f} before they were refined"
    return text


def _number_by_size(partition: Partition, labels: Ints) -> tuple[Partition, Ints]:
    """Both, with the larger clusters first. One that wins no row, through rounding, is dropped."""
    sizes = np.bincount(labels)
    order = np.argsort(-sizes, kind="stable")
    return partition.take(order[: np.count_nonzero(sizes)]), np.argsort(order)[labels]


def _names_by_number(names: Sequence[str] | Mapping[int, str], k: int) -> dict[int, str]:
    """What the user gave to `rename`, checked."""
    if hasattr(names, "items"):  # a pandas Series too, which goes by its index
        by_number = dict(names.items())
    elif isinstance(names, str) or len(names) != k:
        raise InputError(f"Give a list of {k} names, or a dict by number; got {names!r}.")
    else:
        by_number = dict(enumerate(names))
    for number, name in by_number.items():
        if number not in range(k):
            raise InputError(f"There is no cluster {number!r}. They run from 0 to {k - 1}.")
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise InputError(f"A cluster's name must be a line of text; got {name!r}.")
    return {int(number): str(name) for number, name in by_number.items()}


def _write_records(records: list[Any], readers: dict[str, Any]) -> list[dict[str, Any]]:
    return [{key: write_value(record[key]) for key in readers} for record in records]


def _read_records(node: Node, readers: dict[str, Any]) -> list[Any]:
    return [{key: read(entry[key]) for key, read in readers.items()} for entry in node.entries()]
