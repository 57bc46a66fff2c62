"""The report's templates, which escape all that they are given."""

from functools import cache

import regex
from jinja2 import Environment, PackageLoader, StrictUndefined


@cache
def templates() -> Environment:
    loader = PackageLoader(__package__)
    found = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    found.filters["direction"] = direction
    return found


def direction(text: str) -> str:
    """That of most of its words. HTML's `dir="auto"` goes by the first letter, which may be a Latin brand's."""
    leftward, rightward = (len(regex.findall(rf"\b{it}", text)) for it in (r"[\p{bc=R}\p{bc=AL}]", r"\p{bc=L}"))
    return "rtl" if leftward > rightward else "ltr"
