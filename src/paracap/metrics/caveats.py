"""What must travel with a score for a reader to trust it: the references it used, and whether they were enough."""

from collections.abc import Sequence

from paracap.core.files import value_digest

FEWEST_IMAGES_FOR_CIDER = 100
METEOR_NEEDS_ENGLISH = "METEOR is left out: its stems and synonyms are English, and the references are not."


def references_signature(references: Sequence[Sequence[str]]) -> str:
    """Count the references and name their content, whatever their order and spacing."""
    content = sorted(sorted(" ".join(text.split()) for text in texts) for texts in references)
    return f"images:{len(references)}|refs:{sum(map(len, references))}|sha:{value_digest(content)[:12]}"


def cider_warnings(metrics: Sequence[str], images: int) -> list[str]:
    if "cider" not in metrics or images >= FEWEST_IMAGES_FOR_CIDER:
        return []
    verdict = "is always 0 on one image" if images == 1 else f"means little on {images} images"
    return [
        f"CIDEr {verdict}: it weighs each phrase by how rare it is among the scored references. "
        f"Score at least {FEWEST_IMAGES_FOR_CIDER} images."
    ]
