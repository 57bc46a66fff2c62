"""A demo recipe is a small JSON file that stands in for a data set. The split stage draws its scenes.

DVC can hash and git can hold the recipe, so a fresh clone has its data without a download or a step before `dvc repro`.
"""

import csv
import random
from dataclasses import asdict
from pathlib import Path

from pydantic import Field, ValidationError

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, write_json
from paracap.core.progress import progress
from paracap.core.settings.schema import Section
from paracap.data.demo.drawing import draw_scene
from paracap.data.demo.scenes import Scene, describe_scene

RECIPE_NAME = "demo.json"
CAPTIONS = "captions.csv"
TRUTH = "scenes.json"


class Recipe(Section):
    scenes: int = Field(2000, ge=1)
    seed: int = 0


def is_recipe(path: Path) -> bool:
    return path.name == RECIPE_NAME and path.is_file()


def generate(recipe_file: Path, folder: Path) -> None:
    """Fill `folder` with images/, captions.csv, and the truth about each scene."""
    try:
        recipe = Recipe.model_validate_json(recipe_file.read_bytes())
    except ValidationError:
        example = Recipe().model_dump_json()
        raise ParacapError(f"{recipe_file} is not a demo recipe.", f"It should read like {example}.") from None
    (folder / "images").mkdir(parents=True)
    rng = random.Random(recipe.seed)
    truth = {}
    with (
        (folder / CAPTIONS).open("w", encoding="utf-8", newline="") as file,
        progress("Drawing scenes", recipe.scenes) as advance,
    ):
        table = csv.writer(file)
        table.writerow(["image", "caption", "group"])
        for number in range(recipe.scenes):
            name = f"scene-{number:04}.png"
            scene = Scene.random(rng)
            draw_scene(scene, rng).save(folder / "images" / name, compress_level=1)
            # Scenes that hold the same things are one group, so a test scene is a new combination and not a new shade.
            group = "-".join([scene.sky, scene.ground, *(f"{it.colour}-{it.kind}-{it.place}" for it in scene.things)])
            table.writerow([name, describe_scene(scene, rng), group])
            truth[name] = asdict(scene)
            advance(1)
    write_json(folder / TRUTH, truth)


def load_truth(folder: Path) -> dict[str, Scene]:
    return {name: Scene.from_json(row) for name, row in read_json(folder / TRUTH).items()}
