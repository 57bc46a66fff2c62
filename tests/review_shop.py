"""For the review's tests: a workspace, and a shop beside it whose photos are plain colours."""

import csv
from contextlib import chdir

from colour_service import png

from paracap.core.workspace import FORMAT_KEY, WORKSPACE_FORMAT, Workspace
from paracap.data.catalogue import Catalogue
from paracap.pipeline.filling import fill_catalogue, sheet_settings
from paracap.review.drafter import Drafter
from paracap.review.order import is_sampled
from paracap.review.service import ReviewService
from paracap.review.source import open_items

NAMES = [f"item-{number}" for number in range(200)]
SAMPLE, OTHERS = ([name for name in NAMES if is_sampled(name) == side] for side in (True, False))


class Shop:
    def __init__(self, folder):
        self.folder, self.sheet = folder / "shop", folder / "shop" / "products.csv"
        self.workspace = Workspace(folder / "workspace", folder / "workspace")
        (self.folder / "images").mkdir(parents=True)
        self.workspace.root.mkdir()
        self.workspace.dvc_file.write_text(f"vars:\n- {FORMAT_KEY}: {WORKSPACE_FORMAT}\n")
        names = "names: {model: shop, experiment: shop, deployment: shop}"
        self.workspace.params_file.write_text(f"{names}\ndata: {{path: ../shop, fields: [title]}}\n")

    def stock(self, *rows):
        """Each is an item's name, its photos' colours, and optionally its text and its title."""
        with self.sheet.open("w", encoding="utf-8", newline="") as file:
            table = csv.writer(file)
            table.writerow(["sku", "images", "description", "title"])
            for row, (name, colours, *rest) in enumerate(rows):
                photos = {f"images/{row}-{at}.png": colour for at, colour in enumerate(colours.split())}
                for photo, colour in photos.items():
                    (self.folder / photo).write_bytes(png(colour, (16 + row, 16)))
                table.writerow([name, ",".join(photos), *(*rest, "", "")[:2]])
        return self

    def fill(self, captioner):
        with chdir(self.workspace.root):
            out = self.workspace.root / "filled.csv"
            fill_catalogue(Catalogue(self.sheet, sheet_settings(self.sheet, None, ())), captioner, out)
        return out

    def items(self, path=None, **options):
        with chdir(self.workspace.root):
            return open_items(self.workspace, path, **options)

    def service(self, captioner, path=None, is_drafted=True, **options):
        """Its drafter has no thread."""
        listing, store = self.items(path, fields=captioner.fields, **options)
        drafter = Drafter(captioner, listing.items, store, self.workspace)
        service = ReviewService(self.workspace, listing, store, drafter)
        service.drafter = drafter
        drafter.load()
        if is_drafted:
            drafter.work()
        return service
