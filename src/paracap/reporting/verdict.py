"""What the report opens with: whether the version is better, and which one is in use.

Both change after the page is drawn, by the gate or by a person, so they are written into the finished page.
"""

from collections.abc import Mapping
from typing import NamedTuple

import regex

from paracap.reporting.markup import templates

# Texts are escaped, so none can hold these tags.
_PLACE = regex.compile(r'(?s)(?<=<section id="verdict">).*?(?=</section>)')


class Standing(NamedTuple):
    version: int
    created: str  # In ISO 8601, and UTC.
    champion: int | None
    is_first_champion: bool
    verdict: str | None  # The gate's, with its reason, its rival and the figures that it decided by.
    reason: str | None
    against: int | None
    figures: Mapping[str, float]


def with_verdict(page: str, standing: Standing) -> str:
    section = templates().get_template("verdict.html").render(standing=standing, sentence=sentence(standing))
    return _PLACE.sub(lambda _: section, page, count=1)


def sentence(standing: Standing) -> str:
    """By the gate alone. The page's own tables are of val, which chose the epoch and so flatters the model."""
    ours, theirs, figures = f"Version {standing.version}", f"version {standing.against}", standing.figures
    scores_higher = figures.get("gain_low", 0) > 0
    match standing.verdict:
        case "passed" if scores_higher:
            return f"{ours} is better than {theirs}, and passed the gate."
        case "passed" if figures.get("truth_gain_low", 0) > 0:
            return f"{ours} is truer than {theirs}, and passed the gate."
        case "passed":
            return f"{ours} is not shown to be better than {theirs}, but passed the gate within its margin."
        case "refused" if standing.against is None:
            return f"{ours} is not shown to look at the photo, and was refused as the first champion."
        case "refused" if scores_higher:
            return f"{ours} scores higher than {theirs}, but the gate refused it for another fault."
        case "refused" if figures.get("gain_high", 0) < 0:
            return f"{ours} is worse than {theirs}, and the gate refused it."
        case "refused":
            return f"{ours} is not shown to be better than {theirs}, and the gate refused it."
        case None if standing.is_first_champion:
            return f"{ours} became the first champion, so it had none to beat."
        case None:
            return f"{ours} is not known to be better than another: the gate has not compared it."
    return f"{ours} is not known to be better than another: the gate could not compare it."
