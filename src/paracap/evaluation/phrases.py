"""Count the phrases that consensus leans to, so that no text and no rare phrase can be read back from the counts.

A photo gives one text, and copies and variants of a text give one between them. The rest are clustered by topic, and
only a cluster's sums are kept: of phrases that are short, and that many of these unrelated texts share.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from paracap.core.items import Item
from paracap.encoders.matching import AT_ONCE, fit_matcher, unit
from paracap.encoders.store import Store
from paracap.inference.consensus import LONGEST, PhraseTable, words_said_once
from paracap.inference.encoder import Regions
from paracap.inference.filters import Punctuation
from paracap.inference.streams import batched
from paracap.text.tokenizer import Tokenizer

# Unrelated texts that must share a phrase, of all of them and of a cluster that is to count it.
LEAST_SHARING, LEAST_IN_CLUSTER = 5, 2
SMALLEST_CLUSTER = 10
# A text is a variant if one longer text has this share of its pairs of tokens.
VARIANT_SHARE = 1 / 3
# Each text is compared with every other, so a larger data set is thinned to about this many.
MOST_TEXTS = 20_000


def count_phrases(
    tokenizer: Tokenizer, items: Sequence[Item], unpaired: Sequence[str], store: Store | Regions
) -> PhraseTable | None:
    """`store` has a row for each of `items`. None if too few unrelated texts share a phrase."""
    rows = [row for row, item in enumerate(items) if item.split == "train" and item.references]
    every = 1 + (len(rows) + len(unpaired)) // MOST_TEXTS
    rows = rows[::every]
    texts = [tokenizer.for_item(items[row].fields).encode(items[row].references[0]) for row in rows]
    texts += map(tokenizer.encode, unpaired[::every])
    pad, start, _, never_written = tokenizer.special
    unrelated = _unrelated(texts, pad)
    phrases, uses = _ngrams([texts[number] for number in unrelated], range(1, LONGEST + 1), pad)
    writable = ((phrases == pad) | ~np.isin(phrases, never_written)).all(axis=1)
    common = np.flatnonzero(((uses > 0).sum(axis=0) >= LEAST_SHARING) & writable)
    if len(unrelated) < 2 * SMALLEST_CLUSTER or not len(common):
        return None

    matcher = fit_matcher(map(store.take, batched(rows, AT_ONCE)), range(len(rows)), texts)
    members = _clusters(matcher.text_vectors[unrelated])
    uses = uses[:, common]
    sums = (members @ uses).multiply(members @ (uses > 0) >= LEAST_IN_CLUSTER)
    tokens = np.array([token for number in unrelated for token in (start, *texts[number])])
    centroids = unit(members @ matcher.text_vectors[unrelated])
    return PhraseTable(
        phrases=phrases[common],
        uses=sums.minimum(np.iinfo(np.uint16).max).astype(np.uint16).toarray(),
        sizes=members.sum(axis=1).astype(np.int32),
        said_once=words_said_once(tokens, Punctuation.of(tokenizer)),
        centre=matcher.centre,
        projection=(matcher.projection @ centroids.T).astype(np.float32),
    )


def _ngrams(texts: Sequence[list[int]], orders: Sequence[int], pad: int) -> tuple[np.ndarray, sparse.csr_array]:
    """The distinct n-grams [n-grams, LONGEST], padded on the left and sorted, and their uses [texts, n-grams]."""
    tokens = np.array([pad] * LONGEST + [token for text in texts for token in (*text, pad)], np.int32)
    windows = sliding_window_view(tokens, LONGEST)[1:] if texts else np.zeros((0, LONGEST), np.int32)
    owners = np.repeat(np.arange(len(texts)), [len(text) + 1 for text in texts])
    found, rows = [], []
    for order in orders:
        whole = (windows[:, -order:] != pad).all(axis=1)
        found.append(np.pad(windows[whole, -order:], ((0, 0), (LONGEST - order, 0)), constant_values=pad))
        rows.append(owners[whole])
    ngrams, columns = np.unique(np.concatenate(found), axis=0, return_inverse=True)
    cells = np.ones(columns.size, np.int32), (np.concatenate(rows), columns.ravel())
    return ngrams, sparse.csr_array(cells, shape=(len(texts), len(ngrams)))


def _unrelated(texts: Sequence[list[int]], pad: int) -> np.ndarray:
    """The numbers of the texts that are left once each family of copies and variants is cut down to its longest."""
    pairs = (_ngrams(texts, [2], pad)[1] > 0).astype(np.int32)
    sizes = pairs.sum(axis=1)
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    pairs, sizes, kept = pairs[order], sizes[order], np.zeros(len(order), bool)
    for start in range(0, len(order), AT_ONCE):
        stop = start + AT_ONCE
        for place, shared in enumerate((pairs[:stop] @ pairs[start:stop].T).toarray().T, start):
            kept[place] = shared[kept[:stop]].max(initial=0) < VARIANT_SHARE * sizes[place]
    return np.sort(order[kept])


def _clusters(vectors: np.ndarray) -> sparse.csr_array:
    """[clusters, texts]: 1 for a member. By spherical k-means, whose small clusters are dissolved."""
    # More texts hold more that are really alike: 20 of 1,300, and 60 of 15,000.
    usual_size = max(2 * SMALLEST_CLUSTER, math.sqrt(len(vectors)) / 2)
    seeds = np.random.default_rng(0).choice(len(vectors), max(2, round(len(vectors) / usual_size)), replace=False)
    centroids = vectors[seeds]
    for _ in range(20):
        members = _members(vectors, centroids)
        centroids = unit(members @ vectors)
    while (sizes := (members := _members(vectors, centroids)).sum(axis=1)).min() < SMALLEST_CLUSTER:
        centroids = np.delete(centroids, sizes.argmin(), axis=0)
    return members


def _members(vectors: np.ndarray, centroids: np.ndarray) -> sparse.csr_array:
    nearest, count = (vectors @ centroids.T).argmax(axis=1), len(vectors)
    return sparse.csr_array((np.ones(count, np.float32), (nearest, np.arange(count))), shape=(len(centroids), count))
