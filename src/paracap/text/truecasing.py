"""Truecasing: learn from texts each token's capitals, the space beside it, and what a full stop after it means."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from paracap.text.quotes import PLAIN, STRAY, name_quotes
from paracap.text.typography import (
    ANY,
    EDGE,
    NUMBER,
    UNSPACED,
    WORD,
    Key,
    Typography,
    abbreviation_key,
    capitalised,
    gap_keys,
    shape,
    spelling_keys,
)
from paracap.text.words import SENTENCE_ENDS, split_as_typed

# With capitals on this share of its words, a text is shouted or in title case. German stays below it.
MOST_CAPITALS = 0.75
# Of all sentences, the share that a word must begin to count as an opener.
OPENER_SHARE = 0.005
_ENGLISH_I = ("i", "i'm", "i've", "i'll", "i'd")
_NO_BREAK_SPACES = ("\u00a0", "\u202f")


def learn_typography(texts: Iterable[str], words: Collection[str], min_count: int) -> Typography:
    """For writing `words`. An exception to a rule must set `min_count` texts right, and never just one."""
    stats, margin = CasingStats(texts), max(min_count, 2)
    known = {*words, *PLAIN, "'", ANY, EDGE, NUMBER, UNSPACED, WORD}
    learned = Typography({token: form for token, form in stats.spellings().items() if token in known})
    if "the" in known:  # Italian, Polish and Swedish have the word "i" too, and keep it small.
        learned.spellings |= {word: capitalised(word) for word in _ENGLISH_I if word in known}

    varied = {token for (_, token, _), form in stats.inside if form != learned.spellings.get(token, token)}
    forms = [(place, form, n) for (place, form), n in stats.inside.items() if place[1] in varied]
    for strength in range(2):
        cases = ((spelling_keys(*place)[strength], form, learned.spelling(*place), n) for place, form, n in forms)
        learned.phrases |= _exceptions(cases, margin, known)

    gaps = [] if stats.are_tokenized() else [(place, gap, n) for (place, gap), n in stats.gaps.items()]
    for strength in range(3):
        cases = ((gap_keys(*place)[strength], gap, learned.gap(*place), n) for place, gap, n in gaps)
        learned.gaps |= _exceptions(cases, margin, known)

    openers = {word for word, count in stats.starts.items() if count >= OPENER_SHARE * stats.starts.total()}
    learned.openers = frozenset(openers & known)
    learned.abbreviations = {key: ends for key, ends in stats.abbreviations(openers, margin).items() if key[1] in known}
    return learned


class CasingStats:
    """Counts of how some texts are typed. A text counts once for each thing, so that one odd writer makes no rule."""

    def __init__(self, texts: Iterable[str]) -> None:
        # ((left, word, right), form), where a capital is the writer's choice.
        self.inside: Counter[tuple[Key, str]] = Counter()
        # (token, form), for quotation marks, and for first words that a capital does not explain.
        self.elsewhere: Counter[tuple[str, str]] = Counter()
        # ((before, left, right), the space between the last two), where one of those is a mark.
        self.gaps: Counter[tuple[Key, str]] = Counter()
        # (a word's abbreviation key, the word after its stop, whether that one was typed small).
        self.after_stops: Counter[tuple[Key, str, bool]] = Counter()
        # For an abbreviation key: its uses with a stop, less those without.
        self.stopped: Counter[Key] = Counter()
        self.starts: Counter[str] = Counter()
        self.apostrophes: Counter[str] = Counter()
        for text in texts:
            self._read(text)

    def _read(self, text: str) -> None:
        typed = split_as_typed(text)
        named = name_quotes([token for _, _, token in typed])
        kept = [(gap, form, name) for (gap, form, _), name in zip(typed, named, strict=True) if name != STRAY]
        tokens = [EDGE, EDGE, EDGE, *(name for _, _, name in kept), EDGE]
        inside, first, gaps, after_stops, starts = [], [], set(), set(), True
        for at, (gap, form, token) in enumerate(kept, 3):
            earlier, before, left, _, right = tokens[at - 3 : at + 2]
            starts = starts or "\n" in gap
            if token in PLAIN:
                self.elsewhere[token, form] += 1
            elif token[0].isalnum() and token != token.upper():
                form = form.replace("’", "'")
                if starts:
                    first.append((token, form))
                else:
                    inside.append(((left, token, right), form))
                if gap and left[-1] == "." and (before if left == "." else left)[0].isalpha():
                    stopped = abbreviation_key(earlier, before) if left == "." else (ANY, left)
                    after_stops.add((stopped, token, form[0].islower()))
            if _shows_spacing(left, gap, form, token):
                gaps.add(((before, left, token), gap if gap in ("", *_NO_BREAK_SPACES) else " "))
            starts = token[-1] in SENTENCE_ENDS or (starts and not token[0].isalnum())
        self.gaps.update(gaps)
        self.apostrophes.update(mark for mark in "'’" if mark in text)
        capitals = sum(form != place[1] for place, form in inside)
        words = sum(it[0].isalnum() and shape(it) != NUMBER for it in tokens)
        if not text.islower() and capitals < MOST_CAPITALS * (words - len(first)):
            self.inside.update(dict.fromkeys(inside, 1))
            self.elsewhere.update({(it, form): 1 for it, form in first if form not in (it, capitalised(it))})
            self.after_stops.update(after_stops)
            for key, right in zip(map(abbreviation_key, tokens, tokens[1:]), tokens[2:], strict=False):
                self.stopped[key] += 1 if right == "." else -1
            self.starts.update(token for token, form in first if form != token)

    def spellings(self) -> dict[str, str]:
        """The usual form of each token that has another than its plain one."""
        after_word: defaultdict[str, Counter[str]] = defaultdict(Counter)
        # A colon, a bullet or a quotation mark may bring a capital too, so those places count only for want of others.
        other: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for ((left, token, _), form), count in self.inside.items():
            (after_word if left[0].isalnum() or left == "," else other)[token][form] += count
        for (token, form), count in self.elsewhere.items():
            (after_word if token in after_word else other)[token][form] += count
        usual = {token: _usual(PLAIN.get(token, token), forms) for token, forms in (other | after_word).items()}
        usual["'"] = _usual("'", self.apostrophes)
        return {token: form for token, form in usual.items() if form != PLAIN.get(token, token)}

    def are_tokenized(self) -> bool:
        """As Flickr8k's "A dog runs ." is. Such spaces are a program's, and nobody wants them back."""
        spaced = Counter[bool]()
        for ((_, _, token), gap), count in self.gaps.items():
            spaced[bool(gap)] += count if token in ".," else 0
        return spaced[True] > spaced[False]

    def abbreviations(self, openers: Collection[str], margin: int) -> dict[Key, bool]:
        """The words that mostly have a stop, and often a small letter after it; and whether each may end a sentence."""
        stops, small, ending = Counter[Key](), Counter[Key](), Counter[Key]()
        for (key, following, is_small), count in self.after_stops.items():
            stops[key] += count
            small[key] += count * is_small
            if following in openers:
                ending[key] += -count if is_small else count
        return {
            key: ending[key] > 0
            for key in stops
            if key[1][-1] == "." or (small[key] >= max(margin, stops[key] / 3) and self.stopped[key] > 0)
        }


def _shows_spacing(left: str, gap: str, form: str, token: str) -> bool:
    # "red.The" is a slip, and "shop.com" is not.
    slip = left in SENTENCE_ENDS and not gap and form[0].isupper()
    both_words = shape(left) in (WORD, NUMBER) and shape(token) in (WORD, NUMBER)
    return not (left == EDGE or slip or both_words or shape(left) == shape(token) == UNSPACED)


def _usual(plain: str, forms: Counter[str]) -> str:
    """The plain form, unless the others together outnumber it."""
    if 2 * forms[plain] >= forms.total():
        return plain
    return max(sorted(forms.keys() - {plain}), key=forms.__getitem__)


def _exceptions(cases: Iterable[tuple[Key, str, str, int]], margin: int, known: set[str]) -> dict[Key, str]:
    """The keys under which one answer beats the rules so far. A case is a key, what was typed and written, a count."""
    typed_under: defaultdict[Key, Counter[str]] = defaultdict(Counter)
    right = Counter[Key]()
    for key, typed, written, count in cases:
        typed_under[key][typed] += count
        right[key] += count * (typed == written)
    best = {
        key: max(sorted(forms.items()), key=lambda it: it[1]) for key, forms in typed_under.items() if known >= {*key}
    }
    return {key: typed for key, (typed, count) in best.items() if count >= max(right[key] + margin, 2 * right[key])}
