"""Find the photo and the object labels of each image that `paracap score` was given."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from paracap.core.errors import ParacapError, first_few
from paracap.core.files import file_digest
from paracap.core.items import Photo
from paracap.data.names import is_photo_name
from paracap.data.photo_index import files_under
from paracap.data.readers import json_file
from paracap.data.readers.formats import read_text
from paracap.evaluation.score_matching import match_names
from paracap.metrics.chair import CLASSES

LABEL_FORMS = 'Give COCO\'s instances, or JSON like {"photos": [{"image": "7.jpg", "objects": ["dog"]}]}.'


def find_photos(file_names: Mapping[str, str], folder: Path) -> dict[str, Photo]:
    """By image, as `file_names` is."""
    if not folder.is_dir():
        raise ParacapError(f"{folder} is not a folder.", "Give --images the folder of the photos.")
    files = [Path(file).relative_to(folder).as_posix() for file in files_under(folder) if is_photo_name(file)]
    found = match_names(file_names, files, str(folder))
    return {image: Photo(file, file_digest(folder / file)) for image, file in found.items()}


def find_objects(file_names: Mapping[str, str], file: Path) -> dict[str, set[str]]:
    """By image, as `file_names` is."""
    if not file.is_file():
        raise ParacapError(f"{file} is not a file.", LABEL_FORMS)
    try:
        ((_, document),) = json_file.parse(str(file), read_text(file))
        labels = _objects_by_file_name(document)
    except (LookupError, TypeError, ValueError):
        raise ParacapError(f"{file} does not hold object labels.", LABEL_FORMS) from None
    if unknown := set().union(*labels.values()) - CLASSES:
        cause = f"{file} has labels that are none of COCO's 80 classes: {first_few(sorted(map(repr, unknown)))}."
        raise ParacapError(cause, "CHAIR knows only those. Rename or remove the others.")
    return {image: labels[name] for image, name in match_names(file_names, labels, str(file)).items()}


def _objects_by_file_name(document: Any) -> dict[str, set[str]]:
    if "photos" in document:
        return {str(photo["image"]): set(photo["objects"]) for photo in document["photos"]}
    classes = {category["id"]: category["name"] for category in document["categories"]}
    names = {image["id"]: str(image.get("file_name", image["id"])) for image in map(dict, document["images"])}
    objects: dict[str, set[str]] = {name: set() for name in names.values()}
    for box in document["annotations"]:
        objects[names[box["image_id"]]].add(classes[box["category_id"]])
    return objects
