"""A latent class model of a table's columns, fitted by expectation-maximisation (EM).

Within a cluster the numbers follow a multivariate t distribution, so that correlated ones count
once and odd rows have little influence, and each category or set a multinomial. Missing cells are
left out. A cost is -2 times a log probability.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeGuard, cast

import numpy as np
from numpy.random import RandomState
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from nearkin.cluster.silhouettes import N_STARTS, count_distinct, k_means
from nearkin.embedding.embedder import draw_seed
from nearkin.embedding.kernels import fill_product
from nearkin.metrics.gower import GowerSpace
from nearkin.metrics.places import PlaceScale
from nearkin.metrics.space import MetricSpace
from nearkin.runtime.arrays import Floats, Ints
from nearkin.runtime.state import Node
from nearkin.table.expansion import occurrences, sine_and_cosine
from nearkin.table.rows import Rows

# Beyond these a mixture takes too long, and k-means' result stands.
_MAX_CLUSTERS = 30
_MAX_COLUMNS = 300
_RARE = 0.01  # a column's levels with a smaller share are taken as one; saved models depend on it
_DEGREES_OF_FREEDOM = 10  # of the t distribution; saved models depend on it
_SPARE_AXES = 14  # principal axes of the numbers, beyond one for each cluster

# Friedman's regularised discriminant analysis.
_OWN_SHARE = 0.4  # how much of a cluster's covariance is its own rather than the pooled one
_SHRINKAGE = 0.15  # towards a sphere, which keeps narrow axes small, so that the weights hold
_MIN_VARIANCE = 1e-4  # where the weightiest column has 1

_MIN_VARIANCE_KEPT = 0.7  # of k-means' variance between clusters
_MIN_CERTAINTY = 0.9  # the probability of a row's own cluster, as a geometric mean
_PIECES = 4  # for each cluster, in the start that merges them
_MIN_GAIN = 0.2  # of each cluster up to an elbow, on average, in cost for each row
_ELBOW_RATIO = 5  # an elbow gains this many times as much as any later cluster

_MAX_STEPS = 50
_ELBOW_STEPS = 15
_REFIT_STEPS = 10
_TOLERANCE = 1e-3  # EM stops once a step moves a smaller share of the rows


class Cells(NamedTuple):
    """Rows as the mixture reads them."""

    numbers: Floats  # 0 where missing
    is_present: Floats  # 1 or 0 for each number, for use in matrix products
    coverage: Floats  # the share of the numbers that a row has, by importance
    levels: csr_array  # how much of each level a row has


@dataclass(frozen=True, eq=False)
class CellEncoder:
    """Which numbers and levels stand for the columns that count under a metric.

    A quantity is its position in its range, or a point on a circle. A category is a level. A set
    is a level for each member, or one for being empty.

    Attributes
    ----------
    space : GowerSpace
        Its scales place the numbers.
    importances : ndarray
        Each used column's share of the average distance, over the largest share.
    linear, cyclic : list of int
        The quantities, by their positions among the used columns.
    places : list of PlaceScale
        The places, each of which gives three numbers.
    level_of_code : dict
        For each other column, the level of each of its codes.
    number_columns, level_columns : ndarray
        The used column that each number, and each level, comes from.
    """

    space: GowerSpace
    importances: Floats
    linear: list[int]
    cyclic: list[int]
    places: list[PlaceScale]
    level_of_code: dict[int, Ints]
    number_columns: Ints
    level_columns: Ints

    @classmethod
    def of(cls, space: GowerSpace) -> Self:
        shares = space.geometry.weights * space.mean_differences
        importances = shares / (shares.max() or 1.0)
        linear = []
        cyclic = []
        level_of_code = {}
        places = [place for place in space.places if shares[place.columns[0]]]
        for j in np.flatnonzero(shares * ~space.schema.are_coordinates).tolist():
            field = space.schema.used[j]
            if field.period:
                cyclic.append(j)
            elif field.is_quantity:
                linear.append(j)
            else:
                level_of_code[j] = _merge_rare_levels(space, j)
        of_places = [place.columns[0] for place in places for _ in range(3)]
        number_columns = np.array(linear + cyclic + cyclic + of_places, np.int64)
        n_levels = [levels.max() + 1 for levels in level_of_code.values()]
        level_columns = np.repeat(np.array(list(level_of_code), np.int64), n_levels)
        return cls(
            space, importances, linear, cyclic, places, level_of_code, number_columns, level_columns
        )

    def encode(self, rows: Rows) -> Cells:
        coords = self.space.project(rows).coords
        linear = self._over_span(coords, self.linear).clip(0, 1)
        # A cyclic column's span is half of its period.
        sines, cosines = sine_and_cosine(self._over_span(coords, self.cyclic), period=2)
        offsets = [place.offsets(coords[:, place.columns]).clip(-1, 1) for place in self.places]
        # In C order a row is summed in the same way in any batch.
        numbers = np.ascontiguousarray(np.hstack([linear, cosines, sines, *offsets]))
        is_present = (~np.isnan(numbers)).astype(np.float64)
        importances = self.importances[self.number_columns]
        coverage = (is_present * (importances / importances.sum())).sum(axis=1)
        return Cells(np.nan_to_num(numbers), is_present, coverage, self._level_matrix(rows))

    def _over_span(self, coords: Floats, columns: list[int]) -> Floats:
        scales = self.space.scales
        with np.errstate(over="ignore"):
            return (coords[:, columns] - scales.lows[columns]) / scales.spans[columns]

    def _level_matrix(self, rows: Rows) -> csr_array:
        shape = (len(rows), len(self.level_columns))
        if not self.level_of_code:
            return csr_array(shape)
        entries = [self._level_entries(rows, j) for j in self.level_of_code]
        amounts, owners, levels = (np.concatenate(part) for part in zip(*entries, strict=True))
        return csr_array((amounts, (owners, levels)), shape=shape)

    def _level_entries(self, rows: Rows, j: int) -> tuple[Floats, Ints, Ints]:
        """The amount, the row and the level of each entry that a column has in the matrix."""
        field = self.space.schema.used[j]
        cells = rows.values[:, j]
        level_of_code = self.level_of_code[j] + np.searchsorted(self.level_columns, j)
        owners, codes = occurrences(field, cells, rows.sets)
        levels = level_of_code[codes.clip(max=len(level_of_code) - 2)]
        if not field.is_set:
            return np.ones(len(owners)), owners, levels
        sizes = np.bincount(owners, minlength=len(cells))
        empty = np.flatnonzero((sizes == 0) & ~np.isnan(cells))
        return (
            np.append(np.ones(len(empty)), 1 / np.sqrt(sizes[owners])),
            np.append(empty, owners),
            np.append(np.full(len(empty), level_of_code[-1]), levels),
        )


def _merge_rare_levels(space: MetricSpace, j: int) -> Ints:
    """The level of each of a column's codes, then that of unseen codes and that of the empty set.

    Rare codes and unseen ones share level 0.
    """
    summary = space.summaries[j]
    counts = summary.counts
    if summary.sample is not None:
        counts = np.bincount(summary.sample.members, minlength=space.schema.used[j].n_codes)
    has_own_level = np.append(counts >= _RARE * summary.counts.sum(), [False, True])
    return np.where(has_own_level, np.cumsum(has_own_level), 0)


class Mixture(NamedTuple):
    """A fitted model. Each array has an entry for each cluster."""

    encoder: CellEncoder
    means: Floats  # of the numbers
    whitening: Floats  # turns a row's deviations from the means into standardised ones
    size_costs: Floats
    spread_costs: Floats  # for a row with every number
    level_costs: Floats

    @property
    def n_axes(self) -> int:
        return int(self.whitening.shape[2])

    def take(self, clusters: Ints) -> Self:
        return self._replace(
            means=self.means[clusters],
            whitening=self.whitening[clusters],
            size_costs=self.size_costs[clusters],
            spread_costs=self.spread_costs[clusters],
            level_costs=self.level_costs[clusters],
        )

    def costs(self, cells: Cells, squares: Floats) -> Floats:
        """Of each cluster and row, given the squared Mahalanobis distances."""
        found: Floats = np.log1p(squares / _DEGREES_OF_FREEDOM)
        found *= _DEGREES_OF_FREEDOM + self.n_axes * cells.coverage
        found += self.size_costs[:, None] + self.spread_costs[:, None] * cells.coverage
        found += (cells.levels @ self.level_costs.T).T
        return found

    def distances(self, rows: Rows) -> Floats:
        """From each row to each cluster: the root of the cost, shifted so as not to be negative."""
        cells = self.encoder.encode(rows)
        squares = np.empty((len(self.means), len(rows)))
        for cluster, mean in enumerate(self.means):
            deviations = (cells.numbers - mean) * cells.is_present
            standardised = np.zeros((len(rows), self.n_axes))
            fill_product(deviations, self.whitening[cluster], standardised)
            squares[cluster] = (standardised**2).sum(axis=1)
        shifted = self._replace(spread_costs=self.spread_costs - self.spread_costs.min())
        return np.sqrt(shifted.costs(cells, squares)).T

    def save(self) -> dict[str, Any]:
        return {
            "means": self.means,
            "shapes": self.whitening,
            "size_costs": self.size_costs,
            "spread_costs": self.spread_costs,
            "level_costs": self.level_costs,
        }

    @classmethod
    def load(cls, node: Node, space: MetricSpace, k: int) -> Self:
        node.require(isinstance(space, GowerSpace), "go with Gower's distance")
        encoder = CellEncoder.of(cast(GowerSpace, space))
        n_numbers = len(encoder.number_columns)
        return cls(
            encoder,
            node["means"].floats(k, n_numbers),
            node["shapes"].floats(k, n_numbers, min(n_numbers, k + _SPARE_AXES)),
            node["size_costs"].floats(k, low=0),
            node["spread_costs"].floats(k),
            node["level_costs"].floats(k, len(encoder.level_columns), low=0),
        )


class _Solution(NamedTuple):
    """Where one run of EM ended."""

    mixture: Mixture
    labels: Ints
    cost: float  # of all the rows
    completed_cost: float  # of the rows and their labels


class _ExpectationMaximisation:
    """Fits mixtures of up to k clusters to some rows.

    Each quantity is scaled to a variance of its importance, and the log probabilities of a
    category are multiplied by the root of its importance. `scores` holds the principal components
    of the scaled numbers.
    """

    def __init__(self, encoder: CellEncoder, rows: Rows, k: int) -> None:
        cells = encoder.encode(rows)
        self._encoder = encoder
        self._cells = cells
        n_present = cells.is_present.sum(axis=0).clip(1)
        self._table_means = cells.numbers.sum(axis=0) / n_present
        centred = (cells.numbers - self._table_means) * cells.is_present
        variances = (centred**2).sum(axis=0) / n_present
        self._axes = _scaled_axes(encoder, centred, variances, k + _SPARE_AXES)
        self.scores = centred @ self._axes
        self._projected = cells.numbers @ self._axes
        # A value that many rows share would make a cluster of no spread, and so of any likelihood.
        # So each cluster gets back the variance that ties hide.
        self._tie_covariance = (self._axes.T * variances * _tied_shares(cells)) @ self._axes
        self._level_shares = (cells.levels.sum(axis=0) + 0.5) / len(rows)
        self._rows_by_level = cells.levels.T

    def run(self, labels: Ints, k: int, max_steps: int) -> _Solution:
        """Start from these clusters."""
        memberships = np.eye(k)[:, labels]
        t_weights = np.ones(1)
        for _ in range(max_steps):
            mixture, squares = self._m_step(memberships, memberships * t_weights)
            costs = mixture.costs(self._cells, squares)
            lowest = costs.min(axis=0)
            likelihoods = np.exp(np.maximum((lowest - costs) / 2, -50))
            totals = likelihoods.sum(axis=0)
            previous = memberships
            memberships = likelihoods / totals
            if np.abs(memberships - previous).sum() < _TOLERANCE * len(labels):
                break
            # Under a t distribution a far row weighs less in the mean and the covariance.
            n_dimensions = mixture.n_axes * self._cells.coverage
            t_weights = (_DEGREES_OF_FREEDOM + n_dimensions) / (_DEGREES_OF_FREEDOM + squares)
            t_weights *= len(labels) / np.vdot(memberships, t_weights)
        cost = float(np.sum(lowest - 2 * np.log(totals)))
        return _Solution(mixture, costs.argmin(axis=0), cost, float(lowest.sum()))

    def _m_step(self, memberships: Floats, weights: Floats) -> tuple[Mixture, Floats]:
        """The likeliest mixture, and the squared Mahalanobis distances under it."""
        numbers, is_present, _, _ = self._cells
        # A cluster that never has some number gets the table's mean for it.
        means = (weights @ numbers + 1e-9 * self._table_means) / (weights @ is_present + 1e-9)
        # A missing number is taken to be at the cluster's mean. If none is, one row serves for all.
        patterns = is_present[:1] if is_present.all() else is_present
        deviations = self._projected - patterns @ (means[..., None] * self._axes)
        precisions = np.linalg.inv(self._covariances(deviations, memberships, weights))
        roots = np.linalg.cholesky(precisions)
        _, log_determinants = np.linalg.slogdet(precisions)
        sizes = memberships.sum(axis=1) + 1e-9
        mixture = Mixture(
            self._encoder,
            means,
            whitening=self._axes @ roots,
            size_costs=2 * np.log(sizes.sum() / sizes),
            spread_costs=np.tensordot(precisions, self._tie_covariance) - log_determinants,
            level_costs=self._level_costs(memberships),
        )
        standardised = deviations @ roots
        return mixture, np.einsum("kij,kij->ki", standardised, standardised)

    def _covariances(self, deviations: Floats, memberships: Floats, weights: Floats) -> Floats:
        """Each cluster's own, drawn towards the pooled one and then towards a sphere."""
        n_axes = self._axes.shape[1]
        scatters = (deviations * weights[..., None]).mT @ deviations
        counts = (memberships @ self._cells.coverage + 1e-9)[:, None, None]
        pooled = scatters.sum(axis=0) / counts.sum()
        blended = _OWN_SHARE * scatters / counts + (1 - _OWN_SHARE) * pooled
        sphere = (_SHRINKAGE * np.trace(pooled) / max(n_axes, 1) + _MIN_VARIANCE) * np.eye(n_axes)
        covariances: Floats = (1 - _SHRINKAGE) * blended + sphere + self._tie_covariance
        return covariances

    def _level_costs(self, memberships: Floats) -> Floats:
        columns = self._encoder.level_columns
        # Each cluster gets one more row with the table's shares, so that no level is impossible.
        counts = (self._rows_by_level @ memberships.T).T + self._level_shares
        totals = np.array([np.bincount(columns, each)[columns] for each in counts])
        costs: Floats = 2 * np.sqrt(self._encoder.importances[columns]) * np.log(totals / counts)
        return costs


def _scaled_axes(encoder: CellEncoder, centred: Floats, variances: Floats, n_axes: int) -> Floats:
    """The leading principal axes, once each column has the variance of its importance."""
    columns = encoder.number_columns
    of_column = np.bincount(columns, variances)[columns]  # a circle or a place has several numbers
    factors = np.sqrt(encoder.importances[columns] / np.where(of_column > 1e-12, of_column, 1))
    _, eigenvectors = np.linalg.eigh(factors[:, None] * (centred.T @ centred) * factors)
    axes: Floats = factors[:, None] * eigenvectors[:, ::-1][:, :n_axes]
    return axes


def _tied_shares(cells: Cells) -> Floats:
    """For each number, the share of the variance of its ranks that ties hide."""
    shares = np.empty(cells.numbers.shape[1])
    for j, column in enumerate(cells.numbers.T):
        present = column[cells.is_present[:, j] > 0]
        _, counts = np.unique(present, return_counts=True)
        shares[j] = np.sum((counts / max(len(present), 1)) ** 3)
    return shares


def suits_mixture(space: MetricSpace, k: int) -> TypeGuard[GowerSpace]:
    is_small = 1 < k <= _MAX_CLUSTERS and len(space.geometry.active) <= _MAX_COLUMNS
    return is_small and isinstance(space, GowerSpace)


def find_elbow(space: GowerSpace, rows: Rows, points: Floats, centres: list[Floats]) -> int | None:
    """Which of k-means' results, for rising numbers of clusters, is the last to gain much.

    The gain is in Biernacki's completed likelihood, which overlapping clusters do not raise. Most
    real tables go on gaining, and have no elbow.
    """
    em = _ExpectationMaximisation(CellEncoder.of(space), rows, len(centres[-1]))

    costs = np.empty(len(centres))
    for position, own in enumerate(centres):
        labels = cdist(points, own).argmin(axis=1)
        costs[position] = em.run(labels, len(own), _ELBOW_STEPS).completed_cost / len(rows)

    # Every cluster must pay its way. One gain after idle ones only shows that k-means was late to
    # find a small cluster.
    best = int(np.argmin(costs + _MIN_GAIN * np.arange(len(costs))))
    gains = -np.diff(costs)
    later_gains = gains[best:]
    if best == 0 or len(later_gains) < 2:
        return None
    return best if gains[best - 1] > _ELBOW_RATIO * later_gains.max() else None


def fit_mixture(
    space: GowerSpace, rows: Rows, points: Floats, centres: Floats, random: RandomState
) -> Mixture | None:
    """The likeliest mixture from several starts, or None if k-means' `centres` should stand.

    The likeliest of all may split the rows by a tail or a gap in columns that hardly count. So only
    a mixture whose clusters also lie apart among `points`, the embedded rows, is taken.
    """
    k = len(centres)
    em = _ExpectationMaximisation(CellEncoder.of(space), rows, k)
    labels = cdist(points, centres).argmin(axis=1)
    starts = [labels, *_further_starts(points, em.scores, k, random)]
    solutions = [em.run(start, k, _MAX_STEPS) for start in starts]
    min_variance = _MIN_VARIANCE_KEPT * _variance_between(points, labels)
    for solution in sorted(solutions, key=lambda each: each.cost):
        has_all_clusters = len(np.unique(solution.labels)) == k
        if has_all_clusters and _variance_between(points, solution.labels) >= min_variance:
            # Clusters that overlap much drift to any sizes, where k-means cuts even slices.
            certainty = np.exp((solution.cost - solution.completed_cost) / (2 * len(rows)))
            return solution.mixture if certainty >= _MIN_CERTAINTY else None
    return None


def refit_mixture(mixture: Mixture, rows: Rows) -> Mixture:
    """A few more steps, on more rows."""
    k = len(mixture.means)
    labels = mixture.distances(rows).argmin(axis=1)
    return _ExpectationMaximisation(mixture.encoder, rows, k).run(labels, k, _REFIT_STEPS).mixture


def _further_starts(points: Floats, scores: Floats, k: int, random: RandomState) -> list[Ints]:
    """Other labels for EM to start from, each for clusters that plain k-means would miss."""
    starts = []
    # On axes of one length, groups that differ in proportions are not hidden by a spread in size.
    leading = scores[:, : k + 2]
    whitened = leading / (leading.std(axis=0) + 0.1)
    if whitened.size and count_distinct(whitened) >= k:
        starts.append(k_means(whitened, k, N_STARTS, draw_seed(random)).labels)
    # k-means would rather halve a large cluster than spend a centre on a small one far away. So
    # one start cuts the rows into many pieces, and merges those by average linkage.
    if count_distinct(points) >= _PIECES * k:
        pieces = k_means(points, _PIECES * k, 1, draw_seed(random))
        merged = cut_tree(linkage(pieces.centres, "average"), k)
        starts.append(merged[pieces.labels, 0])
    return starts


def cluster_means(points: Floats, labels: Ints) -> Floats:
    return np.array([points[labels == cluster].mean(axis=0) for cluster in np.unique(labels)])


def _variance_between(points: Floats, labels: Ints) -> float:
    _, labels = np.unique(labels, return_inverse=True)
    return float(cluster_means(points, labels)[labels].var(axis=0).sum())
