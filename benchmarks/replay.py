"""Whether reviewing pays: Myntra's catalogue, replayed as a team that corrects a hundred drafts a round.

The shop's own description stands in for each edit. Every round goes through the log and the pipeline's stages.
"""

import csv
import shutil
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import data_folder, record
from scipy.stats import ttest_1samp

from paracap.components import component
from paracap.core.items import Item, Split, in_split
from paracap.core.settings.schema import DataSettings
from paracap.core.workspace import Workspace
from paracap.data.checks import check
from paracap.data.readers import read_source
from paracap.data.reviews import Decision, ReviewLog
from paracap.data.split import split_items
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.acceptance import edit_distance
from paracap.inference.captioner import Captioner
from paracap.inference.streams import batched
from paracap.pipeline.scaffold import create_workspace
from paracap.review import order
from paracap.review.scoring import ScoredDraft, score_drafts

SEEDS, ROUNDS, A_ROUND = 2, 4, 100
FIELDS = ["title", "brand", "gender", "category", "subcategory", "colours", "season", "usage"]
# The last is our order, with the drafts kept from training, so that nothing is struck out.
ARMS = ("ours", "random", "nothing struck")
STAGES = ("split", "features", "teb", "train", "export")
SETTINGS = [f"data.fields={FIELDS}", "evaluate.judge=null", "evaluate.checker=null"]
# These keep the 30 trainings to about 100 minutes on one core.
SETTINGS += ["train.objective=xe", "train.epochs=6", "train.batch_size=8", "decode.beam=1"]
# On so few long texts, val CIDEr is near 0 but for a chance match, and would choose the epoch at random.
SETTINGS += ["train.monitor=rouge_l"]

Distances = dict[str, list[float]]  # By split, for each unseen item.


class Replay:
    def __init__(self, shop: Path, folder: Path) -> None:
        settings = DataSettings(path=str(shop), text_column="description", fields=FIELDS)
        source = read_source(shop / "products.csv", settings=settings)
        self.items = [replace(it, split=_part(it)) for it in split_items(check(source), settings).items]
        self.photos, self.folder = source.images, folder
        # All the workspaces share one home, and so its cache of features.
        self.cache = FeatureCache(Workspace(folder, folder).feature_cache, self.photos)

    def run(self, seed: int, arm: str) -> list[Distances]:
        """At the start, and after each round."""
        pool = in_split(self.items, "train")
        pool = [pool[at] for at in np.random.default_rng(seed).permutation(len(pool))]
        workspace, waiting = self._workspace(pool[:A_ROUND], seed), pool[A_ROUND:]
        captioner = _train(workspace)
        curve = [self._distances(captioner)]
        for _ in range(ROUNDS):
            drafts = self._drafts(captioner, waiting[:A_ROUND] if arm == "random" else waiting)
            chosen = range(A_ROUND) if arm == "random" else _first_served(waiting, drafts)
            log = ReviewLog(Workspace(workspace.root, workspace.root))
            for at in chosen:
                self._correct(log, waiting[at], "" if arm == "nothing struck" else drafts[at].draft, captioner.name)
            waiting = [item for at, item in enumerate(waiting) if at not in chosen]
            captioner = _train(workspace)
            curve.append(self._distances(captioner))
        return curve

    def _workspace(self, described: list[Item], seed: int) -> Workspace:
        shutil.rmtree(root := self.folder / "workspace", ignore_errors=True)
        with (sheet := self.folder / "products.csv").open("w", encoding="utf-8", newline="") as file:
            rows = csv.DictWriter(file, ["image", "description", *FIELDS])
            rows.writeheader()
            rows.writerows({"image": it.id, "description": it.references[0], **it.fields} for it in described)
        created = create_workspace(root, str(sheet), self.photos, "quick", [*SETTINGS, f"train.seed={seed}"])
        return Workspace(created.root, self.folder)

    def _correct(self, log: ReviewLog, item: Item, draft: str, model: str) -> None:
        shown = {"item": item.id, "photos": [log.keep_photo(self.photos / item.id)], "fields": item.fields}
        text = item.references[0]
        log.append(Decision(reviewer="replay", action="edit", model=model, draft=draft, text=text, **shown))

    def _drafts(self, captioner: Captioner, items: list[Item]) -> list[ScoredDraft]:
        batches = batched(self.cache.encoded(captioner, items), captioner.search_batch)
        return [scored for batch in batches for scored in score_drafts(captioner, batch)]

    def _distances(self, captioner: Captioner) -> Distances:
        def of(items: list[Item]) -> list[float]:
            pairs = zip(self._drafts(captioner, items), items, strict=True)
            return [edit_distance(scored.draft, item.references[0]) for scored, item in pairs]

        distances = {"val": of(in_split(self.items, "val")), "test": of(in_split(self.items, "test"))}
        print({split: round(float(np.mean(values)), 4) for split, values in distances.items()}, flush=True)
        return distances


def _part(item: Item) -> Split:
    """By its group of variants. Not by the split's own hash, or the team would have no val items of its own."""
    draw = order.uniform_hash(item.group)
    return "val" if draw < 0.1 else "test" if draw < 0.25 else "train"


def _train(workspace: Workspace) -> Captioner:
    with chdir(workspace.root):
        for stage in STAGES:
            component(stage).run(workspace, workspace.settings())
    return Captioner(workspace.bundle)


def _first_served(items: list[Item], drafts: list[ScoredDraft]) -> list[int]:
    """As the review page serves them: the sample in its own order, and the rest least sure first."""
    sample = sorted((order.uniform_hash(item.id), at) for at, item in enumerate(items) if order.is_sampled(item.id))
    sampled = [at for _, at in sample[: A_ROUND // order.SAMPLE_EVERY]]
    ranked = order.least_confident_first([it.confidence for it in drafts], [it.familiarity for it in drafts]).tolist()
    return sampled + [at for at in ranked if not order.is_sampled(items[at].id)][: A_ROUND - len(sampled)]


def summarise(curves: dict[str, list[list[Distances]]], test: list[Item]) -> dict[str, object]:
    """`curves` has each arm's seeds, from 0. An arm is compared with ours on the seeds that it has."""
    arms = {arm: np.array([[it["test"] for it in seed] for seed in seeds]) for arm, seeds in curves.items()}
    _, group = np.unique([item.group for item in test], return_inverse=True)

    def change(by_item: np.ndarray) -> dict[str, object]:
        """Of [seeds, items]. Its interval is over the groups of variants, and leaves out the seeds' spread."""
        by_group = np.bincount(group, by_item.mean(axis=0)) / np.bincount(group)
        interval = ttest_1samp(by_group, 0).confidence_interval()
        return {"mean": by_group.mean(), "interval": list(interval), "seeds": by_item.mean(axis=1).tolist()}

    ours = arms["ours"]
    others = {arm: it for arm, it in arms.items() if arm != "ours"}
    return {
        "curves": {arm: it.mean(axis=(0, 2)).tolist() for arm, it in arms.items()},
        "fall": change(ours[:, 0] - ours[:, -1]),
        "lead_over": {arm: change((it - ours[: len(it)])[:, 1:].mean(axis=1)) for arm, it in others.items()},
    }


def main() -> None:
    with TemporaryDirectory() as folder:
        replay = Replay(data_folder() / "myntra", Path(folder))
        curves = {arm: [replay.run(seed, arm) for seed in range(SEEDS)] for arm in ARMS}
    record("replay", figures := summarise(curves, in_split(replay.items, "test")))
    print(figures)


if __name__ == "__main__":
    main()
