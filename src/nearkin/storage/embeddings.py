"""What the embeddings and the clusters learned."""

from typing import Any, get_args

import numpy as np

from nearkin.embedding.bourgain import BourgainEmbedding
from nearkin.embedding.clusters import EmbeddedKMeans
from nearkin.embedding.conditions import Relation
from nearkin.embedding.landmarks import LandmarkEmbedding
from nearkin.runtime.state import Node, read_labels, read_name, read_value, write_value
from nearkin.storage.metrics import read_table, write_table
from nearkin.storage.parameters import read_unfitted, write_unfitted
from nearkin.storage.tables import read_sets

_WIDEST = 2**20  # columns of padding cost the file nothing, and the reader memory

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


def write_landmarks(embedding: LandmarkEmbedding) -> dict[str, Any]:
    return {
        **write_table(embedding.metric_, embedding.anchors_),
        "squared": embedding.squared_,
        "stretch": embedding.stretch_,
        "width": embedding.n_features_out_,
        "means": embedding.means_,
        "eigenvalues": embedding.eigenvalues_,
        "projection": embedding.projection_,
    }


def read_landmarks(node: Node, embedding: LandmarkEmbedding) -> None:
    embedding.metric_, embedding.anchors_ = read_table(node)
    embedding.squared_, embedding.stretch_ = node["squared"].of(bool), node["stretch"].of(bool)
    embedding.eigenvalues_ = node["eigenvalues"].floats(None, low=0)
    n_anchors, n_axes = len(embedding.anchors_), len(embedding.eigenvalues_)
    embedding.means_ = node["means"].floats(n_anchors, low=0)
    embedding.projection_ = node["projection"].floats(n_anchors, n_axes)
    embedding.n_features_out_ = node["width"].integer(max(1, n_axes), _WIDEST)
    embedding.restore()


def write_bourgain(embedding: BourgainEmbedding) -> dict[str, Any]:
    return {
        **write_table(embedding.metric_, embedding.anchors_),
        "positions": embedding.anchor_positions_,
        "subsets": {"starts": embedding.set_starts_, "members": embedding.set_members_},
    }


def read_bourgain(node: Node, embedding: BourgainEmbedding) -> None:
    embedding.metric_, embedding.anchors_ = read_table(node)
    n_anchors, positions = len(embedding.anchors_), node["positions"]
    embedding.anchor_positions_ = positions.ascending(positions.integers(n_anchors))
    starts, members = read_sets(node["subsets"], below=n_anchors)
    node["subsets"].require(len(members) and np.diff(starts).all(), "each have a member")
    embedding.set_starts_, embedding.set_members_ = starts, members
    embedding.restore()


def write_clusters(clusters: EmbeddedKMeans) -> dict[str, Any]:
    embedding = clusters.embedding_
    if isinstance(embedding, LandmarkEmbedding):
        learned = write_landmarks(embedding)
    else:
        learned = write_bourgain(embedding)
    return {
        "embedding": {**write_unfitted(embedding), "learned": learned},
        "centers": clusters.cluster_centers_,
        "labels": clusters.labels_,
        "silhouette": float(clusters.silhouette_),
        "chance_silhouette": float(clusters.chance_silhouette_),
        "has_clusters": bool(clusters.has_clusters_),
        "trials": _write_records(clusters.trials_, _TRIAL),
        "typical_rows": clusters.typical_rows_,
        "traits": [_write_records(profile["traits"], _TRAIT) for profile in clusters.profiles_],
    }


def read_clusters(node: Node, clusters: EmbeddedKMeans) -> None:
    embedding = clusters.embedding_ = read_unfitted(node["embedding"], ("landmarks", "bourgain"))
    read = read_landmarks if isinstance(embedding, LandmarkEmbedding) else read_bourgain
    read(node["embedding"]["learned"], embedding)
    clusters.cluster_centers_ = node["centers"].floats(None, embedding.n_features_out_)
    k = len(clusters.cluster_centers_)
    labels = clusters.labels_ = node["labels"].integers(None, below=k)
    typical = node["typical_rows"].integers(k, below=len(labels))
    are_own = k and np.array_equal(labels[typical], np.arange(k))
    node["typical_rows"].require(are_own, "name a row of each cluster")
    clusters.silhouette_ = node["silhouette"].number()
    clusters.chance_silhouette_ = node["chance_silhouette"].number()
    clusters.has_clusters_ = node["has_clusters"].of(bool)
    clusters.trials_ = _read_records(node["trials"], _TRIAL)
    sizes = np.bincount(labels).tolist()
    clusters.profiles_ = [
        {
            "cluster": cluster,
            "size": sizes[cluster],
            "share": sizes[cluster] / len(labels),
            "typical_row": int(typical[cluster]),
            "traits": _read_records(traits, _TRAIT),
        }
        for cluster, traits in enumerate(node["traits"].entries(k))
    ]
    clusters.restore()


def _write_records(records: list[Any], readers: dict[str, Any]) -> list[dict[str, Any]]:
    return [{key: write_value(record[key]) for key in readers} for record in records]


def _read_records(node: Node, readers: dict[str, Any]) -> list[Any]:
    return [{key: read(entry[key]) for key, read in readers.items()} for entry in node.entries()]
