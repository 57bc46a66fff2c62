"""A checker's scores, cached by content. Tuning, evaluate and the gate all ask about the same photos."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, write_json
from paracap.core.items import Item, Photo
from paracap.core.progress import progress_lines
from paracap.core.settings.schema import bare_name
from paracap.encoders.cache import FeatureCache
from paracap.inference.checker import Checker
from paracap.inference.inputs import MOST_PHOTOS


class CachedChecker:
    """`load` may download and export the checker, so it is called only once that is needed."""

    def __init__(self, load: Callable[[], Checker], cache: FeatureCache) -> None:
        self.load, self.cache = load, cache

    @cached_property
    def checker(self) -> Checker:
        return self.load()

    @property
    def name(self) -> str:
        return self.checker.name

    def support(self, items: Sequence[Item], sentences: Sequence[Sequence[str]]) -> list[dict[str, float]]:
        """For each item, the probability that each of its sentences is true, by whichever photo suits it best."""
        wanted = [(item.photos[:MOST_PHOTOS], own) for item, own in zip(items, sentences, strict=True)]
        known = {photo.digest: self._stored(photo) for photos, _ in wanted for photo in photos}
        new: dict[Photo, dict[str, None]] = {}
        for photos, own in wanted:
            for photo in photos:
                if missing := [sentence for sentence in own if sentence not in known[photo.digest]]:
                    new.setdefault(photo, {}).update(dict.fromkeys(missing))
        encoded = self.cache.for_checker(self.checker, list(new))
        advance = progress_lines("Checking photos", len(new))  # No bar, since each training step comes here.
        for (photo, asked), arrays in zip(new.items(), encoded, strict=True):
            known[photo.digest].update(zip(asked, self.checker.support(arrays, list(asked)).tolist(), strict=True))
            write_json(self._file(photo), known[photo.digest])
            advance(1)
        return [{it: max(known[photo.digest][it] for photo in photos) for it in own} for photos, own in wanted]

    def require_independent(self, other: Checker | None, whose: str) -> None:
        """`other` is a bundle's checker, which chose that bundle's sentences and may have rewarded them."""
        own = self.checker  # Loaded in any case, so that one that is missing is found out before any long work.
        if other and (other.info.files_digest == own.info.files_digest or bare_name(other.name) == bare_name(own.name)):
            raise ParacapError(
                f"{whose} was written to please the checker {other.name}, so {self.name} cannot measure its truth.",
                "Set evaluate.checker to another model.",
            )

    def _stored(self, photo: Photo) -> dict[str, float]:
        with suppress(FileNotFoundError, ValueError):
            return dict(read_json(self._file(photo)))
        return {}

    def _file(self, photo: Photo) -> Path:
        """Beside the photo's encoding, so that `paracap clean` takes both."""
        return self.cache.folder / self.checker.digest[:16] / photo.digest[:2] / f"{photo.digest}.json"
