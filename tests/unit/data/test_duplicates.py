"""Near-duplicate photos and texts, and what a model is known to have seen."""

import csv
import io
import json
import random
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from paracap.cli.check_report import report
from paracap.core.images import open_photo
from paracap.core.items import Item
from paracap.data.duplicates import WINDOW, close_pairs, cluster_photos, cluster_texts, hash_photo
from paracap.data.seen import SeenData

PARKA = "A red parka with a tall collar and two zipped pockets, which keeps the wind out on long walks in winter."
STORED = (
    "ec49c5f18cad2df3ff70de3b650cd73590eda911a7532149118a051e1b2d7453"
    "889871a28c7e78666ba86a809a4f8a8e906a7583946e656f906a57716e5f528d86836364726e7e7b64a07c726a8a986b"
)


def picture(seed):
    """Blotches of every size, as a photo has."""
    draw = np.random.default_rng(seed)
    layers = [Image.fromarray(draw.integers(256, size=(side, side, 3), dtype=np.uint8)) for side in (4, 16)]
    return Image.blend(*(it.resize((240, 180), Image.Resampling.BICUBIC) for it in layers), 0.4)


def saved(image, format="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def fingerprint(image):
    return hash_photo(open_photo(image)).fingerprint


def labels_of(images):
    hashes = [hash_photo(open_photo(it)) for it in images]
    return cluster_photos([it.fingerprint for it in hashes], [it.thumbnail for it in hashes]).tolist()


def count_photos(images):
    return len(set(labels_of(images)))


@pytest.mark.parametrize(
    "copy",
    [
        lambda it: saved(it, comment="keyword"),
        lambda it: saved(it, "WEBP", quality=60),
        lambda it: saved(it.resize((120, 90)), quality=60),
        lambda it: it.resize((500, 500)),
        lambda it: it.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
        lambda it: ImageEnhance.Brightness(it).enhance(1.05),
        lambda it: ImageEnhance.Color(it).enhance(0.7),  # As when a wide-gamut profile is dropped.
        lambda it: saved(it.convert("L")),
        lambda it: it.convert("L", (0.2126, 0.7152, 0.0722, 0)),
        lambda it: saved(it.crop((5, 12, 221, 177))),
        lambda it: saved(it.crop((30, 0, 210, 180)).resize((128, 128))),
        lambda it: it.crop((0, 15, 240, 150)),
        lambda it: it.crop((18, 3, 236, 167)).convert("L").transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    ],
)
def test_a_copy_is_the_same_photo_and_another_is_not(copy):
    originals = [picture(seed) for seed in range(20)]
    labels = labels_of([*originals, *map(copy, originals)])
    assert labels[:20] == labels[20:]
    assert len(set(labels)) == 20


def test_one_outline_on_white_in_other_colours_is_another_photo():
    def shirt(colour):
        image = Image.new("RGB", (200, 200), "white")
        ImageDraw.Draw(image).polygon([(30, 40), (170, 45), (180, 90), (140, 85), (145, 180), (60, 175)], colour)
        return image

    assert count_photos(map(shirt, ["darkred", "darkgreen", "navy", "black", "grey"])) == 5
    assert count_photos([shirt("darkred"), shirt("darkgreen").crop((10, 20, 200, 190))]) == 2
    assert count_photos([shirt("darkred"), shirt("darkred").crop((10, 20, 200, 190))]) == 1


def test_one_mug_with_other_words_is_another_photo():
    def mug(seed):
        image, draw = Image.new("RGB", (256, 256), "white"), random.Random(seed)
        words = "\n".join("".join(draw.choices("abcdefghknopqsu", k=13)) for _ in range(8))
        ImageDraw.Draw(image).rectangle((30, 30, 190, 225), "lightsteelblue")
        ImageDraw.Draw(image).text((35, 35), words, "black", font_size=20)
        return image

    assert count_photos(map(mug, range(10))) == 10


def test_a_shops_cropped_photos_are_found_and_its_products_stay_apart(real_data):
    photos = [open_photo(it) for it in sorted((real_data / "myntra/images").iterdir())[:200]]
    labels = labels_of([*photos, *(saved(ImageOps.fit(it, (200, 200))) for it in photos)])
    assert np.mean(np.equal(labels[:200], labels[200:])) > 0.85
    assert len(set(labels[:200])) == len(set(cluster_photos([*map(fingerprint, photos)])))


def test_blank_pictures_are_one_photo_only_if_their_pixels_are_the_same():
    assert count_photos(Image.new("RGB", (64, 64), (level // 2, 0, 0)) for level in range(40)) == 20


def test_a_fingerprint_is_made_as_those_in_registries_were():
    assert cluster_photos([fingerprint(picture(0)), STORED]).tolist() == [0, 0]


def test_the_index_finds_twins_among_many_and_bounds_its_comparisons():
    draw = np.random.default_rng(0)
    bits = draw.random((5000, 256)) < 0.5
    twins = bits[:500] ^ (draw.permuted(np.tile(np.arange(256), (500, 1)), axis=1) < 16)
    labels = cluster_photos([it.tobytes().hex() + "00" * 48 for it in np.packbits(np.vstack([bits, twins]), axis=1)])
    assert (labels[:500].tolist(), len(set(labels))) == (labels[5000:].tolist(), 5000)
    assert len(close_pairs([np.zeros(5000, np.uint64)], lambda left, right: left >= 0)) <= WINDOW * 5000


@pytest.mark.parametrize(
    ("ours", "theirs", "joined"),
    [
        (PARKA, PARKA.upper().replace(",", " -"), True),
        (PARKA, PARKA.replace("tall", "high"), True),
        (PARKA, PARKA + " Size M.", True),
        (
            PARKA,
            "A red parka with a tall collar, cut from waxed cotton and lined with wool for the coldest days.",
            False,
        ),
        ("A dog runs through the grass.", "A dog runs through the grass.", False),
        ("一只狗在草地上奔跑。", "一只狗在草地上奔跑。", False),
        (
            "这件红色风衣有高领和两个拉链口袋，冬天长途步行时可以挡风。",
            "这件蓝色风衣有高领和两个拉链口袋，冬天长途步行时可以挡风。",
            True,
        ),
    ],
)
def test_texts_are_joined_if_alike_and_too_long_for_chance(ours, theirs, joined):
    labels = cluster_texts([ours, "", theirs])
    assert (labels[0] == labels[2]) == joined


def test_boilerplate_joins_nothing_and_hides_no_variant():
    draw = random.Random(0)
    terms, *own = (" ".join(f"w{draw.randrange(9999)}" for _ in range(count)) for count in [200] + [20] * 60)
    labels = cluster_texts([f"{text} {terms}" for text in [*own, f"Blue {own[0]}"]])
    assert (len(set(labels)), labels[0]) == (60, labels[-1])


@pytest.mark.parametrize(("variants", "others", "groups"), [(30, 100, 101), (30, 0, 30), (12, 3, 4), (12, 0, 12)])
def test_a_large_family_of_variants_is_joined_unless_it_is_the_datas_template(variants, others, groups):
    draw = random.Random(0)
    text, *rest = (" ".join(f"w{draw.randrange(9999)}" for _ in range(40)) for _ in range(others + 1))
    assert len(set(cluster_texts([*(f"Size {size} {text}" for size in range(variants)), *rest]))) == groups


def test_what_a_model_saw_is_known_again_in_any_guise_and_rules_out_its_group():
    def photo(name, seed, text="A photo.", **more):
        return Item.of_photo(name, f"bytes of {name}", "test", (text,), fingerprint(picture(seed)), **more)

    old = [photo("a", 0), photo("b", 1, PARKA), photo("c", 2)]
    seen = SeenData.from_json(SeenData.of(old, ["A late photo."]).to_json())
    resized = Item.of_photo("d", "small", "test", ["A."], fingerprint(saved(picture(0).resize((99, 99)))), "g")
    cropped = Item.of_photo("c", "new bytes", "test", ["A photo."], fingerprint(picture(3)))
    met = [resized, photo("e", 4, group="g"), photo("f", 5, PARKA), cropped, photo("h", 6, "a late  photo.")]
    assert seen.unseen([*met, photo("new", 7)]) == [photo("new", 7)]
    assert "parka" not in json.dumps(seen.to_json())


def records(capsys, data, images=None, **settings):
    report(data, images, [f"data.{key}={value}" for key, value in settings.items()], as_records=True)
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_check_prints_splits_that_keywords_thumbnails_and_crops_do_not_move(folder, capsys):
    def table(names):
        return {"texts.csv": "image,caption\n" + "".join(f"{name},A photo.\n" for name in names)}

    photos = {f"{n}.jpg": saved(picture(n)) for n in range(40)}
    before = [row["split"] for row in records(capsys, folder.add(photos | table(photos)).path)]
    photos = {f"{n}.jpg": saved(picture(n), comment="keyword") for n in range(40)}
    photos |= {f"small-{n}.jpg": saved(picture(n).resize((100, 75))) for n in range(40)}
    photos |= {f"square-{n}.jpg": saved(ImageOps.fit(picture(n), (180, 180))) for n in range(40)}
    assert [row["split"] for row in records(capsys, folder.add(photos | table(photos)).path)] == before * 3
    assert set(before) == {"train", "val", "test"}


def test_no_description_of_a_real_shop_is_in_two_splits(real_data, capsys):
    luma = real_data / "luma"
    found = records(capsys, luma / "magento_export.csv", luma / "images", image_column="base_image")
    texts = Counter(split for _, split in {(row["text"], row["split"]) for row in found})
    assert texts.total() == len({row["text"] for row in found})
    assert min(texts["val"], texts["test"]) > 0.05 * texts.total()


def test_flickr8ks_short_repeats_join_next_to_nothing(real_data):
    with (real_data / "flickr8k" / "captions.txt").open(encoding="utf-8") as file:
        _, *rows = csv.reader(file)
    photos = Counter(
        label for label, _ in set(zip(cluster_texts(it[1] for it in rows), (it[0] for it in rows), strict=True))
    )
    assert sum(count for count in photos.values() if count > 1) < 0.02 * len(rows) / 5
