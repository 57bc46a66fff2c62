"""The CRL paper's Figure 6: words as nodes, and an edge between two that stand side by side."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from paracap.text.english import parts_of_speech
from paracap.text.words import split_words

# By the first two letters of the Penn Treebank's tags.
CLASSES = {"NN": "noun", "VB": "verb", "JJ": "adjective", "DT": "determiner", "IN": "preposition", "TO": "preposition"}
# The lexicon has "la", "die" and many names, so knowing most of a text's words is not enough.
ENGLISH_SHARE, ONLY_ENGLISH = 0.85, frozenset({"the", "and", "with"})
MOST_WORDS = 490  # From 500, NetworkX lays a graph out by a slower method.
MOST_EDGES, FEWEST_LABELS, WORDS_A_TEXT, LONGEST_WORD = 2000, 24, 200, 40
RADIUS, EDGE = 240, 265  # Of the disc, and of the template's view box.
# A narrow screen shrinks the drawing, so it gets fewer and larger labels.
FONT_SIZES = {"wide": 13, "narrow": 24}
LETTER_WIDTH, LINE_HEIGHT = 0.63, 1.4  # As shares of the font's size.

Phrases = list[list[str]]


class Node(NamedTuple):
    word: str
    uses: int
    kind: str
    x: float
    y: float
    radius: float


def draw_graphs(paragraphs: Sequence[str], references: Sequence[str]) -> dict[str, Any]:
    """Every word of both, for as many of the first photos as can be drawn. A word takes the same area in each."""
    texts: tuple[Phrases, Phrases] = [], []
    counts, photos = [Counter[str](), Counter[str]()], 0
    for pair in zip(paragraphs, references, strict=True):
        added = [_phrases(text) for text in pair]
        grown = [known + Counter(chain(*phrases)) for known, phrases in zip(counts, added, strict=True)]
        if max(map(len, grown)) > MOST_WORDS:
            break
        for text, phrases in zip(texts, added, strict=True):
            text += phrases
        counts, photos = grown, photos + 1
    classes = _classify([*texts[0], *texts[1]])
    most_uses = max(max(uses.values(), default=1) for uses in counts)
    spacing = RADIUS / math.sqrt(max(map(len, counts)) + 1)
    model, people = (_draw(text, classes or {}, spacing, most_uses) for text in texts)
    return {"photos": photos, "is_english": classes is not None, "model": model, "references": people}


def _classify(sentences: Sequence[Sequence[str]]) -> dict[str, str] | None:
    """Each lower-case word's commonest class. None if the sentences are not English."""
    counts = Counter(word for sentence in sentences for word in sentence if not word[0].isdigit())
    tags = parts_of_speech(counts)
    if ONLY_ENGLISH.isdisjoint(counts) or sum(counts[word] for word in tags) <= ENGLISH_SHARE * counts.total():
        return None
    classes = {word: CLASSES.get(tag[:2], "other") for word, tag in tags.items()}
    # The lexicon was counted on newspapers and books, where "bear" and "sink" are verbs.
    described = Counter(
        word
        for sentence in sentences
        for before, word in pairwise(sentence)
        if before in ("a", "an", "the") or classes.get(before) == "adjective"
    )
    return classes | {word: "noun" for word, tag in tags.items() if tag == "VB" and 2 * described[word] > counts[word]}


def _phrases(text: str) -> Phrases:
    """The runs of words between punctuation."""
    runs = groupby(split_words(text)[:WORDS_A_TEXT], key=lambda token: token[0].isalnum())
    return [[word[:LONGEST_WORD] for word in run] for is_word, run in runs if is_word]


def _draw(phrases: Phrases, classes: Mapping[str, str], spacing: float, most_uses: int) -> dict[str, Any]:
    import networkx  # This and SciPy's optimisers are slow to import, and most runs draw nothing.

    counts = Counter(chain(*phrases))
    if not counts:
        return {"nodes": [], "labels": {}, "edges": "", "pairs": 0}
    pairs = Counter((min(pair), max(pair)) for phrase in phrases for pair in pairwise(phrase) if pair[0] != pair[1])
    graph = networkx.Graph()
    graph.add_nodes_from(counts)
    graph.add_edges_from(pair for pair, _ in pairs.most_common(MOST_EDGES))
    layout = networkx.spring_layout(graph, seed=0, iterations=40)
    places = dict(zip(counts, (spacing * _spread(np.array([layout[it] for it in counts]))).round(1), strict=True))
    nodes = []
    for word, uses in counts.most_common():
        (x, y), radius = places[word].tolist(), min(spacing, 16) * (0.3 + 0.7 * (uses / most_uses) ** 0.4)
        nodes.append(Node(word, uses, classes.get(word, "other"), x, y, radius))
    edges = "".join("M{:.0f} {:.0f}L{:.0f} {:.0f}".format(*places[one], *places[other]) for one, other in graph.edges)
    labels = {screen: _labels(nodes, size) for screen, size in FONT_SIZES.items()}
    return {"nodes": nodes, "labels": labels, "edges": edges, "pairs": len(pairs)}


def _spread(points: np.ndarray) -> np.ndarray:
    """Move each point to a seed of a sunflower's head. Springs alone would crush the common words into a knot."""
    from scipy.optimize import linear_sum_assignment

    ranks = np.arange(len(points))
    seeds = np.sqrt(ranks + 0.5) * np.exp(1j * math.pi * (3 - math.sqrt(5)) * ranks)
    sprung = points[:, 0] + 1j * points[:, 1]
    wanted = np.sqrt(np.abs(sprung).argsort().argsort() + 0.5) * np.exp(1j * np.angle(sprung))
    taken = seeds[linear_sum_assignment(np.abs(wanted[:, None] - seeds) ** 2)[1]]
    return np.column_stack([taken.real, taken.imag])


def _labels(nodes: list[Node], size: int) -> dict[str, Any]:
    """The commonest words, less those whose label would cover another's. Small words wait for the others."""
    chosen: list[Node] = []
    letter, line = LETTER_WIDTH * size, LINE_HEIGHT * size
    for node in sorted(nodes, key=lambda it: it.kind not in ("noun", "adjective", "verb")):
        room = EDGE - letter * len(node.word) / 2
        x, y = round(min(max(node.x, -room), room), 1), round(max(node.y - node.radius - 2, size - EDGE), 1)
        is_clear = all(
            abs(y - it.y) > line or abs(x - it.x) > letter * (len(node.word + it.word) / 2 + 1) for it in chosen
        )
        if is_clear and room > 0 and len(chosen) < max(len(nodes) // 10, FEWEST_LABELS):
            chosen.append(node._replace(x=x, y=y))
    return {"size": size, "words": chosen}
