"""Fitted decision trees as plain arrays, which a model file can hold and a kernel can walk."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.arrays import Array, Floats, Ints
from nearkin.runtime.compiler import kernel, natural
from nearkin.runtime.state import Node

_BLOCK_ROWS = 256  # which pass through one tree while that is in the cache


class Trees(NamedTuple):
    """The nodes of several trees, one tree after another. A row gets the sum of its leaves.

    Attributes
    ----------
    roots : ndarray
        Each tree's first node.
    columns, thresholds : ndarray
        What each node tests. A leaf has the column -1.
    children : ndarray of shape (n_nodes, 3)
        Where a row goes on if its cell is at most the threshold, above it, or missing.
    starts, outputs, values : ndarray
        Leaf i adds `values[k]` to `outputs[k]`, for k from `starts[i]` to `starts[i + 1]`.
    """

    roots: Ints
    columns: Ints
    thresholds: Floats
    children: Ints
    starts: Ints
    outputs: Ints
    values: Floats

    def sums(self, matrix: Floats, n_outputs: int) -> Floats:
        out = np.zeros((len(matrix), n_outputs))
        add_leaves(self, np.ascontiguousarray(matrix), out)
        return out

    def first(self, n_trees: int, n_nodes: int) -> "Trees":
        """A copy of the first trees, which have so many nodes."""
        n_values = self.starts[n_nodes]
        return Trees(
            roots=self.roots[:n_trees].copy(),
            columns=self.columns[:n_nodes].copy(),
            thresholds=self.thresholds[:n_nodes].copy(),
            children=self.children[:n_nodes].copy(),
            starts=self.starts[: n_nodes + 1].copy(),
            outputs=self.outputs[:n_values].copy(),
            values=self.values[:n_values].copy(),
        )

    def save(self) -> dict[str, Any]:
        return self._asdict()

    @classmethod
    def load(cls, node: Node, n_columns: int, n_outputs: int) -> "Trees":
        columns = node["columns"].integers(None, low=-1, below=n_columns)
        n_nodes = len(columns)
        roots = node["roots"].ascending(node["roots"].integers(None, below=n_nodes))
        node["roots"].require(roots[0] == 0, "begin at the first node")
        n_children = 2 * np.count_nonzero(columns >= 0)
        node["columns"].require(len(roots) + n_children == n_nodes, "be those of binary trees")
        children = node["children"].integers(n_nodes, 3, below=n_nodes)
        # Children that come later in their own tree make every walk end at a leaf, and soon.
        ends = np.append(roots[1:], n_nodes)
        tree_ends = np.repeat(ends, ends - roots)
        are_later = (children > np.arange(n_nodes)[:, None]) & (children < tree_ends[:, None])
        node["children"].require(are_later[columns >= 0].all(), "be later nodes of their own tree")
        outputs = node["outputs"].integers(None, below=n_outputs)
        starts = node["starts"].integers(n_nodes + 1, below=len(outputs) + 1)
        sizes = np.diff(starts)
        node["starts"].require(((sizes >= 0) & (sizes <= n_outputs)).all(), "rise in small steps")
        thresholds = node["thresholds"].floats(n_nodes)
        values = node["values"].floats(len(outputs))
        return cls(roots, columns, thresholds, children, starts, outputs, values)


@kernel
def add_leaves(trees: Trees, matrix: Floats, out: Floats) -> None:
    """All rows of a block take one step in turn, so that none waits for its own last step."""
    nodes = np.empty(_BLOCK_ROWS, np.int64)
    walking = np.empty(_BLOCK_ROWS, np.int64)  # the rows that are not yet at a leaf
    for first in range(0, len(matrix), _BLOCK_ROWS):
        block = matrix[first : first + _BLOCK_ROWS]
        for root in trees.roots:
            for i in range(len(block)):
                nodes[i] = root
                walking[i] = i
            n_walking = len(block) if trees.columns[root] >= 0 else 0
            while n_walking:
                n_left = 0
                for at in range(n_walking):
                    i = natural(walking[at])
                    node = natural(nodes[i])
                    cell = block[i, natural(trees.columns[node])]
                    # Sums, since branches here would be mispredicted half the time.
                    side = (cell > trees.thresholds[node]) + 2 * (cell != cell)
                    child = natural(trees.children[node, side])
                    nodes[i] = child
                    walking[natural(n_left)] = i
                    n_left += trees.columns[child] >= 0
                n_walking = n_left
            for i in range(len(block)):
                leaf = natural(nodes[i])
                k = natural(trees.starts[leaf])
                while k < trees.starts[leaf + 1]:
                    out[natural(first + i), natural(trees.outputs[k])] += trees.values[k]
                    k += 1


def trees_of_forest(forest: Any) -> Trees:
    """Those of a scikit-learn forest of classifiers, whose sums are then the classes' shares."""
    trees = [each.tree_ for each in forest.estimators_]

    def of_all(name: str) -> Array:
        return np.concatenate([getattr(tree, name) for tree in trees])

    sizes = [tree.node_count for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]], dtype=np.int64)
    left = of_all("children_left")
    right = of_all("children_right")
    is_leaf = left < 0
    children = np.column_stack([left, right, np.where(of_all("missing_go_to_left"), left, right)])
    children = children.astype(np.int64) + np.repeat(roots, sizes)[:, None]
    shares = np.where(is_leaf[:, None], of_all("value")[:, 0], 0.0)
    nodes, outputs = np.nonzero(shares)
    return Trees(
        roots=roots,
        columns=np.where(is_leaf, -1, of_all("feature")).astype(np.int64),
        # A node that only tells missing cells from others has the threshold inf.
        thresholds=np.nan_to_num(of_all("threshold")),
        children=np.where(is_leaf[:, None], 0, children),
        starts=np.searchsorted(nodes, np.arange(len(left) + 1)).astype(np.int64),
        outputs=outputs.astype(np.int64),
        values=shares[nodes, outputs] / len(trees),
    )
