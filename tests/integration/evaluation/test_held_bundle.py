"""A bundle holds its paragraphs to the fields, and makes up no brand for a bare photo."""

import pytest
from PIL import Image
from shop import TABLE
from written_bundle import write_bundle

import paracap
from paracap.inference.manifest import FACTS


@pytest.mark.parametrize(
    ("noun", "expected"),
    [("halden", ["A red Brisa.", "A red."]), ("oak", ["A red.", "A red oak."]), ("linen", ["A red linen."] * 2)],
)
def test_what_the_policy_would_say_is_repaired(tmp_path, noun, expected):
    TABLE.save(tmp_path / FACTS)
    model = paracap.load(write_bundle(tmp_path, noun, fields=("title", "brand", "size")))
    photo = Image.new("RGB", (8, 8), "red")
    item = paracap.ItemInput([photo], {"title": "Linen Napkin", "brand": "Brisa"})
    assert model.caption([item, photo]) == expected
