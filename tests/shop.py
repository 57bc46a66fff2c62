"""A made-up shop whose texts have the habits of real ones, and what is learned from it."""

from paracap.core.items import Item, Photo, Text
from paracap.text.fact_learning import learn_facts

BRANDS = ("Halden", "Next", "Copper Finch", "Ostrava Mills")
COLOURS = ("Red", "Blue", "White", "Green", "Black")
MATERIALS = ("Linen", "Solid Oak", "Wool")
CARE = "Wash at 30 degrees and dry in the shade."


def product(number, split="train"):
    brand, colour, material = BRANDS[number % 4], COLOURS[number % 5], MATERIALS[number % 3]
    style = f"Z{'aeiou'[number % 5]}{'lmnrstvx'[number // 5 % 8]}a"
    fields = {"title": f"{style} Shirt", "brand": brand, "colour": colour, "material": material}
    sentences = [
        f"The {style} is a {colour.lower()} shirt from {brand}, with a {COLOURS[(number + 1) % 5].lower()} logo.",
        f"It is made of {material.lower()}.",
        f"Its chest is {50 + number} cm.",  # Which no field gives.
        ("It has 3/4 sleeves.", "It is soft next to the skin.", "It has copper studs and a solid hem.")[number % 3],
        "Woven with AirMesh since 1947." if brand == "Halden" else "",
        CARE,
    ]
    text = Text(" ".join(filter(None, sentences)))
    return Item(str(number), (Photo(f"{number}.png", str(number)),), fields, (text,), split, str(number))


ITEMS = [product(number) for number in range(40)]
TABLE = learn_facts(ITEMS)
# Of a brand and a style that the shop has never had.
NEW = {"title": "Kvarnholm Shirt", "brand": "Brisa del Mar", "colour": "White", "material": "Linen", "width": "42.5 cm"}
