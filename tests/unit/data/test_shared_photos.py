"""Size charts, logos and "no image", and the photos that only look like them."""

import io

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.core.settings.schema import DataSettings
from paracap.data.checks import check
from paracap.data.split import split_items

COUNT = 20
OWN = [f"{number}.jpg" for number in range(COUNT)]


def chart(quality=90):
    blocks = np.random.default_rng(0).integers(256, size=(12, 12), dtype=np.uint8)
    buffer = io.BytesIO()
    Image.fromarray(blocks).resize((96, 96)).save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


def split(folder, header, row, more=""):
    rows = "".join(row.format(number) + "\n" for number in range(COUNT))
    checked = check(folder.add({"t.csv": f"{header}\n{rows}{more}"}, OWN).read())
    items, clashes, _ = split_items(checked, DataSettings(path="."))
    assert (checked.rejected, clashes) == ([], {})
    return items, checked


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("handle,image,description", "p{0},{0}.jpg,Hat {0}.\np{0},chart.jpg,"),
        ("images,description", "chart.jpg|{0}.jpg,Hat {0}."),
        ("images,description", "{0}.jpg|never-downloaded.jpg,Hat {0}."),
        ("images,description", "same{0}.jpg|{0}.jpg,Hat {0}."),
        ("images,description", "{0}.jpg|resaved{0}.jpg,Hat {0}."),
        ("group,image,caption", "g{0},{0}.jpg,Hat {0}.\ng{0},chart.jpg,A chart."),
    ],
)
def test_a_size_chart_is_left_out_is_no_fault_and_ties_nothing(folder, header, row):
    copies = {f"same{at}.jpg": chart() for at in range(COUNT)} | {
        f"resaved{at}.jpg": chart(70 + at) for at in range(COUNT)
    }
    items, checked = split(folder.add({"chart.jpg": chart()} | copies), header, row)
    assert [[photo.image for photo in item.photos] for item in items] == [[name] for name in OWN]
    assert (len({item.group for item in items}), len(checked.shared)) == (COUNT, COUNT)


@pytest.mark.parametrize(("name", "count"), [("soon.jpg", 6), ("No_Image.jpg", 2), ("coming-soon.png", 2)])
def test_an_item_with_only_a_stand_in_is_left_out_and_check_says_so_once(folder, name, count):
    more = "".join(f"new{at},{name},Bag {at}.\n" for at in range(count))
    items, _ = split(folder.add(photos=[name]), "sku,image,description", "p{0},{0}.jpg,Hat {0}.", more)
    said = CliRunner().invoke(app, ["check", str(folder.path)]).stdout
    assert (len(items), said.count(name)) == (COUNT, 1)
    assert f"{name}. Items with no other photo: {count}." in said


def test_an_item_whose_own_photo_is_missing_is_not_said_to_have_only_the_chart(folder):
    rows = "".join(f"{at}.jpg|chart.jpg,Hat {at}.\n" for at in range(COUNT))
    checked = check(folder.add({"t.csv": f"images,description\n{rows}"}, OWN[1:]).read())
    assert ([it.origin for it in checked.rejected], checked.only_shared) == (["t.csv, line 2"], [])


@pytest.mark.parametrize(
    ("header", "more"),
    [
        ("annotation,image,caption", "{0},0.jpg,Caption {0}."),
        ("sku,image,description", "s{0},0.jpg,The same hat."),
        ("sku,image,description", "s{0},0.jpg,A felt hat with a wide brim and a red band round its crown in size {0}."),
    ],
    ids=["many captions", "variants", "variants whose texts differ a little"],
)
def test_one_things_photo_may_be_in_many_rows(folder, header, more):
    items, checked = split(folder, header, "p{0},{0}.jpg,Hat {0}.", "".join(more.format(at) + "\n" for at in range(8)))
    assert (len(items), checked.shared) == (COUNT, [])
