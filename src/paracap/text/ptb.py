"""Cut text into Penn Treebank tokens, as the COCO tools do with Stanford's tokenizer 3.4.1.

At each position the rule that matches the most text wins, and the earlier rule wins a tie. A rule may read past its
token to decide; what it reads counts towards its length. A character that no rule matches, such as most emoji, is
dropped. The oddities here are deliberate: published scores depend on them.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import NamedTuple

import regex

# Part of every score's signature. Raise it when any text's words change.
VERSION = 1
# No rule reads further than this, which keeps the time linear on a huge text with no spaces.
_LONGEST_TOKEN = 500

# These lists were found by trying words on Stanford's tokenizer. The first keep their full stop in any letter case.
TITLES = """
    adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept det dr drs elec ens ft gen gov
    govs hon insp invt jos lieut lt maj messrs mfg mlle mme mr mrs ms msgr mt mtg natl pfc ph pres prof profs pvt rep
    reps rev sen sens sfc sgt spc st ste supt supts treas vs wm
"""

# So do these, and they also shed one letter typed straight after the stop: "etc.A" is two tokens.
MAY_END_A_SENTENCE = """
    al ala apr ariz assn aug bancorp bhd bldg blvd bros calif co colo conn corp cos ct dak dec ed.d esq est etc ext feb
    fla fri ga inc ind intl jan jr jul jun kan kans ky ltd mar md mich minn mo mon mont neb nev nov oct okla penn ph.d
    plc ppte pptes ppty pptys pte ptes pty ptys rd rt sep sept seq sq sr sys tel tenn thu thurs tue tues univ va vt wed
    wis wisc wyo
"""

# Like those, but only with a capital, since most are also ordinary words.
_STATES = "Ark Az Del Ill La Mass Miss Ore Pa Tex Wash"

BEFORE_A_NUMBER = "art ca fig figs no nos op pp prop"

# Before one of these, the stop in "plan B." ends a sentence and is not part of an initial.
SENTENCE_OPENERS = """
    A About According Additionally After An As At But Earlier He Her Here However If In It Last Many More Mr. Ms. Now
    Once One Other Our She Since So Some Such That The Their Then There These They This We What When While Yet You
"""


class _Rule(NamedTuple):
    pattern: str
    spell: Callable[[str], str]


def _rule(token: str, *, before: str = "", spell: Callable[[str], str] = str) -> _Rule:
    return _Rule(f"({token})(?:{before})", spell)


def _any_case(words: str) -> str:
    return f"(?i-f:{'|'.join(map(re.escape, sorted(words.split(), key=len, reverse=True)))})"


def _capitalised(words: str) -> str:
    return f"(?=[A-Z]){_any_case(words)}"


def _respelling(spellings: dict[str, str]) -> Callable[[str], str]:
    table = str.maketrans(spellings)
    return lambda token: token.translate(table)


# Stanford's tokenizer knows nothing beyond U+FFFF. The marks left out are those that modify an emoji.
_LETTER = r"[[\p{L}\p{M}\xad]--[\u20d0-\u20ff\ufe00-\ufe0f\U00010000-\U0010ffff]]"
_LETTER_OR_DIGIT = rf"[{_LETTER}\d]"
_PLAIN_LETTER_OR_DIGIT = r"[[\p{L}\d]--[\U00010000-\U0010ffff]]"
_SYMBOL = (
    r"[!-~\xa1-\xbf\xd7\xf7\u037e\u0387\u0589\u05be\u05c0\u05c3\u05c6\u05f3\u05f4\u0600-\u0603\u0606-\u060c\u061b"
    r"\u061e\u061f\u066a\u066d\u06d4\u0700-\u070d\u0964\u0965\u0e3f\u0e4f\u2016\u2017\u201a\u201e-\u2023\u2030-\u2038"
    r"\u203b\u203e-\u2042\u2044\u2070-\u208e\u20a4\u2100-\u214f\u2153-\u215e\u2190-\u2bff\u3001\u3002\u3012\u30fb"
    r"\uff01-\uff65\uffe0\uffe1\uffe5\uffe6]"
)
_APOSTROPHE = "['’]"
_APOSTROPHE_OR_SLIP = "['’‘‛`]"
_HYPHEN = r"[\-_\u058a\u2010\u2011]"

_WORD = rf"{_LETTER}{_LETTER_OR_DIGIT}*(?:[.!?]{_LETTER}{_LETTER_OR_DIGIT}*)*"
_CLITIC = rf"{_APOSTROPHE}(?i-f:[smd]|re|ve|ll)"
_NOT = rf"[nN]{_APOSTROPHE_OR_SLIP}[tT]"
_INITIALS = r"[A-Za-z](?:\.[A-Za-z])+"
_COMPOUND_PART = rf"(?:[dDlLoO]{_APOSTROPHE_OR_SLIP}{_PLAIN_LETTER_OR_DIGIT})?{_PLAIN_LETTER_OR_DIGIT}+"
_COMPOUND = rf"{_COMPOUND_PART}(?:{_HYPHEN}{_COMPOUND_PART})*"
_DOTTED_COMPOUND = rf"[A-Za-z0-9][A-Za-z0-9.,]*+(?:-(?:{_INITIALS}\.|[A-Za-z0-9]+))+"
_SLASHED_PART = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_FIRM = r"[A-Z]+(?:(?:&amp;|[&+])[A-Z]+)+"
_FINAL_ABBREVIATION = rf"(?:{_any_case(MAY_END_A_SENTENCE)}|{_capitalised(_STATES)})\."
_URL_PATH = r"""[^\s"<>|()]+[^\s"<>|(){}.,!?\-]"""
_FILE_TYPES = """
    bat bmp c class cgi cpp dll doc docx exe gif gz h htm html jar java jpeg jpg mov mp3 pdf php pl png ppt ps py sql
    tar txt wav x xml zip
"""
_FUSED_WORDS = "cannot gimme gonna gotta lemme wanna"
_TAG_NAME = r"[A-Za-z][A-Za-z0-9_:.\-]*+"

_quotes = _respelling({"’": "'", "›": "'", "‘": "`", "‛": "`", "‹": "`", "“": "``", "«": "``", "”": "''", "»": "''"})
_round_brackets = _respelling({"(": "-lrb-", ")": "-rrb-"})
_symbols = _respelling(
    {"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-", '"': "''"}
    | {"¢": "cents", "£": "#", "€": "$", "¤": "$", "…": "...", "‒": "--", "–": "--", "—": "--", "―": "--"}
    | {"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"}
)
_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": "''", "&apos;": "'", "&nbsp;": "", "&mdash;": "--"}

_RULES = (
    # Words, and the contractions that come off them.
    _rule(r"[cC]\+\+|[cCfF]#"),
    _rule(_any_case(_FUSED_WORDS), spell=lambda word: f"{word[:3]} {word[3:]}"),
    _rule("'[tT]", before=_any_case("is was")),
    _rule(rf"</?{_TAG_NAME}(?: +{_TAG_NAME}(?: *= *(?:'[^']*'|\"[^\"]*\"))?)* */?>"),
    _rule("|".join(_ENTITIES), spell=_ENTITIES.__getitem__),
    _rule(r"&#\d+;"),
    _rule(_WORD, before=_CLITIC),
    _rule("[A-Za-z]*[A-MO-Za-mo-z]", before=_NOT),
    _rule(_WORD),
    # Words that keep their apostrophe.
    _rule(rf"{_APOSTROPHE}(?i-f:n{_APOSTROPHE}?|em|till?|cause|[2-9]0s)"),
    _rule(rf"(?i-f:dunkin|somethin|ol|[dlj]){_APOSTROPHE}"),
    _rule(rf"[A-HJ-XZn]{_APOSTROPHE_OR_SLIP}\p{{L}}{{2,}}"),
    _rule(rf"\p{{L}}+[aeiouyAEIOUY]{_APOSTROPHE_OR_SLIP}[aeiouA-Z]\p{{L}}*"),
    _rule(_any_case("c'mon e'er ev'ry li'l nat'l nor'easter o'o s'mores")),
    _rule(rf"[yY]{_APOSTROPHE}", before=r"\p{L}"),
    # Addresses.
    _rule(rf"(?i:https?)://{_URL_PATH}"),
    _rule(rf"""www\.(?:[^\s"<>|(){{}}.,!?]+\.)+[A-Za-z]{{2,4}}(?:/{_URL_PATH})?"""),
    _rule(rf"(?:[#%&*+a-z~\xa1-\U0010ffff--\s]+\.)+(?i:com|edu|net|org)(?:/{_URL_PATH})?"),
    _rule(r"""<?[A-Za-z0-9][^\s"<>|(){}]*@(?:[^\s"<>|(){}.]+\.)*[^\s"<>|(){}.]+>?"""),
    _rule(rf"@[A-Za-z_][A-Za-z0-9_]*|#{_LETTER}+"),
    _rule(_CLITIC, before="[^A-Za-z]", spell=_quotes),
    _rule(_NOT, before="[^A-Za-z]", spell=_quotes),
    # Numbers.
    _rule(r"\d{1,2}[\-/]\d{1,2}[\-/]\d{2,4}"),
    _rule(r"[\-+]?(?:\d*(?:[.,:]\d+)+|\d+)"),
    _rule(r"(?:\d{1,4}[\- ])?\d{1,4}[/⁄]\d{1,4}"),
    _rule(r"(?:\(\d{2,3}\) ?|\+{0,2}(?:\d{2,4}[\- ]){1,2})\d{3,4}[\- ]?\d{3,5}", spell=_round_brackets),
    _rule(_any_case("-lrb- -rrb- -lsb- -rsb- -lcb- -rcb- anti- pro-")),
    _rule(rf"{_APOSTROPHE}\d\d", before=r"\s"),
    _rule(rf"{_SLASHED_PART}(?:/{_SLASHED_PART}){{1,2}}"),
    _rule(r"[A-Z]*\$"),
    # Full stops that belong to the word.
    _rule("[A-Za-z]", before=rf"\.\s+{_capitalised(SENTENCE_OPENERS)}\s"),
    _rule(_FINAL_ABBREVIATION, before="(?s:..)?"),
    _rule(rf"(?:{_any_case(TITLES)}|{_INITIALS}|[A-Za-z])\."),
    _rule(rf"{_any_case(BEFORE_A_NUMBER)}\.", before=r"\s?\d"),
    _rule(rf"{_LETTER_OR_DIGIT}+(?:\.{_LETTER_OR_DIGIT}+)*\.{_any_case(_FILE_TYPES)}", before=r"[\s.,!?]"),
    _rule(rf"(?:{_WORD}|{_DOTTED_COMPOUND}|{_COMPOUND}|{_FIRM})\.", before="[,;:、]"),
    # Compounds.
    _rule(_DOTTED_COMPOUND),
    _rule(_COMPOUND),
    _rule(_FIRM, spell=lambda name: name.replace("&amp;", "&")),
    # Punctuation and symbols.
    _rule("'", before=r"[A-Za-z]\S"),
    _rule(_CLITIC, spell=_quotes),
    _rule(_NOT, spell=_quotes),
    _rule("''|[`‘’‚‛“”„‟‹›«»]{1,2}", spell=_quotes),
    _rule(r"[<>]?[:;=][\-o*']?[()DPdpO\\{@|\[\]]", before="[^A-Za-z0-9]", spell=_round_brackets),
    _rule(r"[\^\-x=~<>']_[\^\-x=~<>']"),
    _rule(r"\.{3,5}", spell=lambda _: "..."),
    _rule("-+", spell=lambda dashes: "--" if len(dashes) <= 4 else dashes),
    _rule(r"[!?]+|\*+|#+|@+|_+|<<|>>"),
    _rule(f"{_SYMBOL}|[€…‒–—―]", spell=_symbols),
)

# Most tokens are a word, a comma or a full stop with a space to follow, and need no contest among the rules.
_PLAIN = re.compile(r"[.,](?=\s)|[A-Za-z]{2,}(?=\.\s)|[A-Za-z]+(?=,?\s)")
_SPECIAL_WORDS = frozenset(
    " ".join([_FUSED_WORDS, TITLES, MAY_END_A_SENTENCE, _STATES, BEFORE_A_NUMBER]).lower().split()
)

# Brackets are not here: the COCO tools look for them in capitals after lowering the text, and so keep them.
_PUNCTUATION = frozenset({".", "...", ",", ";", ":", "!", "?", "-", "--", "'", "''", "`", "``"})

# Where a token depends on what follows a space: an initial, "No. 5", numbers in a row, and a tag.
_LOOKS_PAST_A_SPACE = re.compile(r"[.<)0-9](?:(?<=\.)(?:(?<![A-Za-z]{2}\.)(?<=[A-Za-z]\.)\s|\s\d)|(?<=<)|(?<!\.)\s\d)")


def tokenize(text: str) -> list[str]:
    """In lower case, without punctuation."""
    if _LOOKS_PAST_A_SPACE.search(text):
        return list(_words(text))
    return list(chain.from_iterable(map(_cached_words, text.split())))


def _words(text: str) -> tuple[str, ...]:
    return tuple(token for token in _lex(text) if token not in _PUNCTUATION)


# A few thousand words make up nearly all text, so each is lexed once.
_cached_words = lru_cache(maxsize=1 << 16)(_words)


def _lex(text: str) -> Iterator[str]:
    """Yield the tokens in lower case, punctuation among them."""
    # The last space gives the rules that read past their token something to read.
    text = " ".join(text.splitlines()) + " "
    position = 0
    while position < len(text):
        if text[position].isspace():
            position += 1
        elif (plain := _PLAIN.match(text, position)) and (token := plain[0].lower()) not in _SPECIAL_WORDS:
            yield token
            position = plain.end()
        else:
            spelled, position = _longest_match(text, position)
            yield from spelled.replace("\xad", "").lower().split()


@cache
def _compiled_rules() -> list[tuple[regex.Pattern[str], Callable[[str], str]]]:
    """Not on import: it is slow, and captioning needs only this module's lists of words."""
    return [(regex.compile(pattern, regex.VERSION1), spell) for pattern, spell in _RULES]


def _longest_match(text: str, start: int) -> tuple[str, int]:
    """The spelling of the token at `start`, and where it ends."""
    spelled, end, furthest = "", start + 1, start
    for pattern, spell in _compiled_rules():
        match = pattern.match(text, start, start + _LONGEST_TOKEN)
        if match and match.end() > furthest:
            spelled, end, furthest = spell(match[1]), match.end(1), match.end()
    return spelled, end
