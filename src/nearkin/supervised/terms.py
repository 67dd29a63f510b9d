"""Text as numbers, without any target: its terms' TF-IDF, and topics by latent semantic analysis.

The terms of a text are its words, their pairs and its whole self. A short text also has the parts
of its words, which survive a typo. A term is there or not, however often it occurs.

See Deerwester, Dumais, Furnas, Landauer and Harshman (1990), Indexing by latent semantic analysis.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, vstack
from sklearn.utils.extmath import randomized_svd

from nearkin.runtime.arrays import Array, Bools, Floats, Ints, blocks
from nearkin.runtime.state import Node, read_labels
from nearkin.runtime.threads import serial_blas
from nearkin.table import text
from nearkin.table.columns import Column
from nearkin.table.fields import written
from nearkin.table.rows import Rows, SetPool, read_sets

_N_TOPICS = 12  # 24 gained little, and took a third longer
_SHORT_TEXT = 80  # characters, up to which the usual text is a name or a title
_MAX_TERMS = 50_000
_TOPIC_TERMS = 4000  # the commonest, of which the topics are made
_SAMPLE_CHARACTERS = 4_000_000  # from which the terms and the topics are learned
_SHORTEST = 0.01  # of the rows, which are too few to learn from
_BLOCK_TEXTS = 8192

_letters_or_digits = re.compile(r"\d+|\D+").findall


def terms_of(whole: str, *, is_short: bool) -> list[str]:
    words = text.tokens(whole)
    terms = [*words, *map(" ".join, pairwise(words)), "=" + text.spelling_key(whole)]
    if is_short:
        for word in words:
            terms += _parts(word)
    return terms


def _parts(word: str) -> list[str]:
    """Runs of 3 and 4 letters. A number stays whole, or a serial one would tell the rows' order."""
    if not word.isalpha() and text.has_digit(word):
        return ["#" + part for part in _letters_or_digits(word)]
    padded = f" {word} "
    return ["#" + padded[i : i + n] for n in (3, 4) for i in range(len(padded) - n + 1)]


@dataclass(frozen=True)
class Texts:
    """One column's texts. Row i has row `places[i]` of `tfidf`, whose last is a missing text's.

    In expanded rows, its topics and its length stand in the columns `coordinates`.
    """

    tfidf: csr_array
    places: Ints
    coordinates: tuple[int, ...] = ()

    def take(self, positions: Array | slice) -> Self:
        return replace(self, places=self.places[positions])

    @property
    def n_terms(self) -> int:
        return int(self.tfidf.shape[1])

    @property
    def is_missing(self) -> Bools:
        is_last: Bools = self.places == self.tfidf.shape[0] - 1
        return is_last

    @property
    def lengths(self) -> Ints:
        """How many terms each row has."""
        lengths: Ints = self.tfidf.indptr[self.places + 1] - self.tfidf.indptr[self.places]
        return lengths

    def times(self, weights: Floats) -> Floats:
        """Each row's TF-IDF times the weights, which may be those of the first terms only."""
        distinct, places = np.unique(self.places, return_inverse=True)
        products = np.empty((len(distinct), weights.shape[1]))
        for block in blocks(len(distinct), _BLOCK_TEXTS):
            tfidf = self.tfidf[distinct[block]]
            if len(weights) < self.n_terms:
                tfidf = tfidf[:, : len(weights)]
            products[block] = tfidf @ weights
        return products[places]


@dataclass(frozen=True)
class RowsWithTexts(Rows):
    """Rows that also have the terms of each text column, by its position."""

    texts: dict[int, Texts]

    def take(self, positions: Array | slice) -> Self:
        texts = {j: own.take(positions) for j, own in self.texts.items()}
        return replace(super().take(positions), texts=texts)

    def identity(self, set_columns: Sequence[int]) -> Floats:
        """Texts with the same keywords still differ in their terms, as "good" and "not good" do."""
        values = super().identity(set_columns)
        for j in self.texts.keys() & set(set_columns):
            own = self.texts[j]
            # Weights without any pattern make a hash, about as large as that of the keywords.
            weights = 2.0**50 * np.sin(np.arange(1, own.n_terms + 1) ** 2)
            values[:, j] += own.times(weights[:, None])[:, 0]
        return values


def texts_of(rows: Rows) -> dict[int, Texts]:
    return rows.texts if isinstance(rows, RowsWithTexts) else {}


@dataclass(frozen=True)
class Vocabulary:
    """What was learned of one text column.

    Attributes
    ----------
    terms : list of str
        Those of two rows or more, the commonest first.
    is_short : bool
        Whether its texts are names or titles.
    idf : ndarray
        Each term's inverse document frequency.
    loadings : ndarray
        Of the first terms, in each topic.
    centre : ndarray
        The mean of each coordinate, which is what a missing text gets.
    min_length : int
        A text with fewer known terms counts as missing. Nearly all training texts have twice
        as many, so it is a placeholder such as "n/a", or is in another language.
    """

    terms: list[str]
    is_short: bool
    idf: Floats
    loadings: Floats
    centre: Floats
    min_length: int

    @classmethod
    def learn(cls, column: Column) -> tuple[Self, Texts]:
        """From a training column that has been read, whose own texts come with it."""
        codes, cells = column.coded_by_appearance
        cells = [written(cell) for cell in cells]
        lengths = list(map(len, cells))
        is_short = bool(np.median(lengths) <= _SHORT_TEXT)
        step = 1 + sum(lengths) // _SAMPLE_CHARACTERS
        vectorizer = _vectorizer(is_short)
        found = csr_array(vectorizer.fit_transform(cells[::step]))

        n_rows = np.bincount(codes[codes >= 0])[::step]  # of each text in the sample
        counts = n_rows @ found
        n_kept = np.clip(np.count_nonzero(counts > 1), 1, _MAX_TERMS)
        kept = np.argsort(-counts, kind="stable")[:n_kept]
        terms = vectorizer.get_feature_names_out()[kept].tolist()
        idf = 1 + np.log((1 + n_rows.sum()) / (1 + counts[kept]))
        tfidf = _tfidf(found[:, kept], idf)

        loadings = _topic_loadings(tfidf[:, :_TOPIC_TERMS])
        sample = Texts(tfidf, np.repeat(np.arange(len(n_rows)), n_rows))
        centre = _coordinates(sample, loadings).mean(axis=0)
        min_length = int(np.quantile(sample.lengths, _SHORTEST)) // 2
        vocabulary = cls(terms, is_short, idf, loadings, centre, min_length)
        if step == 1:  # Every text has been counted already.
            return vocabulary, vocabulary._of_rows(tfidf, codes)
        return vocabulary, vocabulary.read(column)

    @cached_property
    def _vectorizer(self) -> Any:
        return _vectorizer(self.is_short, self.terms)

    def read(self, column: Column) -> Texts:
        codes, cells = column.coded
        parts = [
            self._vectorizer.transform(map(written, cells[block]))
            for block in blocks(len(cells), _BLOCK_TEXTS)
        ]
        found = csr_array(vstack(parts))
        return self._of_rows(_tfidf(found, self.idf), codes)

    def _of_rows(self, tfidf: csr_array, codes: Ints) -> Texts:
        missing = tfidf.shape[0] - 1
        texts = Texts(tfidf, np.where(codes < 0, missing, codes))
        return Texts(tfidf, np.where(texts.lengths < self.min_length, missing, texts.places))

    def coordinates(self, texts: Texts) -> Floats:
        """Each row's topics, and then its length."""
        return np.where(texts.is_missing[:, None], self.centre, _coordinates(texts, self.loadings))

    def save(self, texts: Texts) -> dict[str, Any]:
        """With the texts of the training rows."""
        return {
            "terms": self.terms,
            "short": self.is_short,
            "idf": self.idf,
            "loadings": self.loadings,
            "centre": self.centre,
            "min_length": self.min_length,
            "texts": SetPool(texts.tfidf.indptr, texts.tfidf.indices).save(),
            "places": texts.places,
        }

    @classmethod
    def load(cls, node: Node, n_rows: int) -> tuple[Self, Texts]:
        terms = read_labels(node["terms"], (str,))
        node["terms"].require(0 < len(terms) == len(set(terms)), "be one or more distinct texts")
        idf = node["idf"].floats(len(terms), low=1)
        loadings = node["loadings"].floats(min(len(terms), _TOPIC_TERMS), None)
        centre = node["centre"].floats(loadings.shape[1] + 1)
        min_length = node["min_length"].integer()
        vocabulary = cls(terms, node["short"].of(bool), idf, loadings, centre, min_length)

        starts, members = read_sets(node["texts"], below=len(terms))
        n_texts = len(starts) - 2
        node["texts"].require(n_texts >= 0 and starts[-2] == starts[-1], "end with an empty set")
        found = csr_array((np.ones(len(members)), members, starts[:-1]), (n_texts, len(terms)))
        places = node["places"].integers(n_rows, below=n_texts + 1)
        return vocabulary, Texts(_tfidf(found, idf), places)


def _coordinates(texts: Texts, loadings: Floats) -> Floats:
    return np.column_stack([texts.times(loadings), texts.lengths])


def _vectorizer(is_short: bool, terms: list[str] | None = None) -> Any:
    # Imported late, so that a model without text starts sooner.
    from sklearn.feature_extraction.text import CountVectorizer

    analyzer = partial(terms_of, is_short=is_short)
    return CountVectorizer(analyzer=analyzer, vocabulary=terms, binary=True, dtype=np.int8)


def _tfidf(found: csr_array, idf: Floats) -> csr_array:
    """Rows of length 1, from which terms each text has. An empty row follows."""
    found.sort_indices()  # so that a text's sums do not depend on how it was counted
    starts = np.append(found.indptr, found.indptr[-1:])
    shape = len(starts) - 1, len(idf)
    tfidf = csr_array((idf[found.indices], found.indices, starts), shape)
    lengths = np.sqrt(tfidf @ idf)
    tfidf.data /= np.repeat(lengths, np.diff(starts))
    return tfidf


@serial_blas()
def _topic_loadings(tfidf: csr_array) -> Floats:
    """The leading right singular vectors."""
    n_topics = min(_N_TOPICS, *tfidf.shape)
    _, sizes, vectors = randomized_svd(tfidf, n_topics, n_iter=3, random_state=0)
    return np.ascontiguousarray(vectors[sizes > 1e-6 * sizes[0]].T)
