"""Paint a demo scene. Shades, sizes and positions vary, so no two pictures are alike."""

import random

from PIL import Image, ImageDraw

from paracap.data.demo.scenes import PLACES, Scene, Thing

SIDE = 192
OUTLINE = (25, 25, 25)
GLASS = (225, 240, 250)
SKY_PAINT = {"blue": (135, 200, 250), "grey": (160, 162, 168), "dark": (18, 22, 55)}
GROUND_PAINT = {"grass": (70, 160, 70), "sand": (215, 180, 125), "snow": (243, 246, 250)}
THING_PAINT = {"red": (220, 35, 35), "yellow": (250, 220, 20), "blue": (25, 80, 225), "purple": (160, 50, 180)}

Paint = tuple[int, int, int]


def draw_scene(scene: Scene, rng: random.Random) -> Image.Image:
    image = Image.new("RGB", (SIDE, SIDE), _vary(SKY_PAINT[scene.sky], rng))
    pen = ImageDraw.Draw(image)
    horizon = SIDE * rng.uniform(0.35, 0.48)
    pen.rectangle((0, horizon, SIDE, SIDE), _vary(GROUND_PAINT[scene.ground], rng))
    if scene.sky == "dark":
        pen.point([(rng.uniform(0, SIDE), rng.uniform(0, horizon - 2)) for _ in range(25)], "white")
    for thing in scene.things:
        _draw_thing(pen, thing, rng)
    return image


def _draw_thing(pen: ImageDraw.ImageDraw, thing: Thing, rng: random.Random) -> None:
    paint = _vary(THING_PAINT[thing.colour], rng)
    centre = SIDE * ((PLACES.index(thing.place) + 0.5) / 3 + rng.uniform(-0.015, 0.015))
    base = SIDE * rng.uniform(0.76, 0.88)
    reach = SIDE * rng.uniform(0.125, 0.15)

    def at(*numbers: float) -> list[tuple[float, float]]:
        """Points from x, y pairs, in half-widths from the middle of the thing's base, with y upward."""
        return [(centre + x * reach, base - y * reach) for x, y in zip(numbers[::2], numbers[1::2], strict=True)]

    if thing.kind == "house":
        pen.polygon(at(-0.8, 0, -0.8, 1.5, 0.8, 1.5, 0.8, 0), paint, OUTLINE)
        pen.polygon(at(-1, 1.5, 0, 2.4, 1, 1.5), paint, OUTLINE)
        pen.rectangle(at(-0.55, 0.9, -0.1, 0), OUTLINE)
        pen.rectangle(at(0.15, 1.15, 0.6, 0.65), GLASS, OUTLINE)
    elif thing.kind == "car":
        pen.polygon(at(-1, 0.25, -1, 0.9, -0.6, 0.9, -0.4, 1.4, 0.4, 1.4, 0.6, 0.9, 1, 0.9, 1, 0.25), paint, OUTLINE)
        pen.rectangle(at(-0.3, 1.28, 0.3, 0.95), GLASS)
        pen.ellipse(at(-0.8, 0.5, -0.3, 0), OUTLINE)
        pen.ellipse(at(0.3, 0.5, 0.8, 0), OUTLINE)
    elif thing.kind == "ball":
        pen.ellipse(at(-0.85, 1.7, 0.85, 0), paint, OUTLINE)
    else:
        pen.polygon(at(-1, 0, 0, 2, 1, 0), paint, OUTLINE)
        pen.polygon(at(-0.25, 0, 0, 0.8, 0.25, 0), OUTLINE)


def _vary(paint: Paint, rng: random.Random) -> Paint:
    red, green, blue = (min(255, max(0, level + rng.randint(-10, 10))) for level in paint)
    return red, green, blue
