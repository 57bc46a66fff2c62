"""The words of an English description that say something about the photo, each in one form."""

import regex

from paracap.text.scored_words import tokenize

_EMPTY = """
    a an the this that these those some any each every both all other others another such same several many much more
    most few one ones no not it its they them their he him his she her we you i who which what where while there here
    is are was were be been being am has have had having do does did can could may might will would
    and or but also as so than then too very just only well of in on at to from by with for into onto about
    up down out off over through along around
    appear appears seem seems look looks like see seen show shows shown visible located depicts features
    image picture photo photograph scene view color colors colored colour
"""
_SKIPPED = frozenset(_EMPTY.split())
_IRREGULAR = {"men": "man", "women": "woman", "children": "child", "people": "person", "feet": "foot", "grey": "gray"}
_ENDING = regex.compile(r"(?<=[aeiouy].*)(?<=...)(?:ing|ed)$|(?<=..[^su])s$")
# What an ending adds or takes away: a doubled consonant, or a silent e.
_JOINT = regex.compile(r"(?<=..([^aeiou]))\1e?$|(?<=...)e$")


def content_words(text: str) -> set[str]:
    words = (part for word in tokenize(text) for part in word.split("-"))
    return {_stem(word) for word in words if word[:1].isalnum() and word not in _SKIPPED}


def _stem(word: str) -> str:
    """The same for "sits" and "sitting", or "puppy" and "puppies". It need not be a word."""
    return _JOINT.sub("", _ENDING.sub("", _IRREGULAR.get(word, word))).replace("y", "i")
