"""The files that the evaluate stage leaves in reports/."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from paracap.core.errors import ParacapError
from paracap.core.files import write_json, write_json_lines
from paracap.core.items import Item, in_split
from paracap.core.plugins import is_plugin
from paracap.core.settings.schema import DecodeSettings, bare_name
from paracap.data.dataset import training_texts
from paracap.data.demo.scenes import Scene, score_facts
from paracap.encoders.cache import FeatureCache
from paracap.encoders.support import CachedChecker
from paracap.evaluation.bundle import EvalResult, caption_items, misplace
from paracap.evaluation.controls import leads, score_controls
from paracap.evaluation.gate import slow_parts
from paracap.evaluation.retrieval import try_retrieval
from paracap.inference.captioner import Captioner
from paracap.metrics import claims
from paracap.metrics.base import ImageTextEmbedder, Models
from paracap.metrics.facts import field_metrics
from paracap.metrics.names import COCO_METRICS, NGRAM_METRICS, TRUTH_METRICS
from paracap.metrics.scorer import Scorer
from paracap.metrics.style import describe

METRICS, DETAILS, CONTROL_PLOT, PREDICTIONS = "metrics.json", "details.json", "control.json", "predictions"
PER_PHOTO = ("cider", "truth", "coverage", "clipscore")


def write_reports(
    folder: Path,
    bundle: Captioner,
    items: Sequence[Item],
    cache: FeatureCache,
    scenes: Mapping[str, Scene] | None,
    judge: ImageTextEmbedder | None = None,
    metrics: Sequence[str] = COCO_METRICS,
    checker: CachedChecker | None = None,
    untuned: Captioner | None = None,
) -> list[str]:
    """Score val and test, and return any warnings. `scenes` is what each photo holds, when the data is the demo.

    `judge` gives retrieval and CLIPScore. `untuned` is the pretrained model that the bundle began as.
    """
    headline: dict[str, Any] = {}
    details: dict[str, Any] = {}
    warnings: list[str] = []
    bars, training = [], training_texts(items)
    names = claims.find_names(text for item in items for text in item.references)
    if checker := _if_it_loads(checker, warnings):
        checker.require_independent(bundle.checker, "The model")
    if judge and bundle.checker and bare_name(bundle.checker.name) == bare_name(judge.name):
        raise ParacapError(f"The model was written to please {judge.name}.", "Set evaluate.judge to another model.")
    for split in ("val", "test"):
        if len(scored := in_split(items, split)) < 2:
            warnings.append(f"The {split} split has fewer than 2 photos, so it was not scored.")
            continue
        is_last = split == "test" or len(in_split(items, "test")) < 2
        paragraphs, found = caption_items(bundle, scored, cache), dict[str, Any]()
        models, of_fields = Models(checker, facts=bundle.facts), field_metrics(bundle.facts)
        if judge:
            found["retrieval"] = try_retrieval(judge, scored, paragraphs, bundle.encoder.info.name, warnings.append)
            models = models._replace(judge=None if "not_measured" in found["retrieval"] else judge)
        looking = [*(TRUTH_METRICS if checker else ()), *(["clipscore"] if models.judge else [])]
        scorer = Scorer(scored, [*metrics, *looking, *of_fields], cache.photo_folder, models=models)
        result = _, scores, wrong_image = EvalResult.of(paragraphs, scorer)
        own, wrong = dict(scores.overall), dict(wrong_image.overall)
        for photo, row, texts in (("own", own, paragraphs), ("wrong", wrong, misplace(paragraphs))):
            bars.append({"scored_on": f"{split}, {photo} photo", "cider": row["cider"]})
            if scenes and all(item.photo.image in scenes for item in scored):  # A reviewed photo may be no scene.
                facts = score_facts(texts, [scenes[item.photo.image] for item in scored])
                row |= {f"facts_{name}": 100 * share for name, share in facts.items()}
        headline[split] = own | {"wrong_image": wrong}
        # The data decides, but a pretrained policy can write names that the data has never had.
        known = claims.find_names(paragraphs) | names
        stated = [claims.unsupported(text, it.references, known) for text, it in zip(paragraphs, scored, strict=True)]
        details[split] = found | {
            "photos": len(scored),
            "signature": scores.signature,
            "models": models.names(scores),
            "intervals": scores.intervals(),
            "style": describe(paragraphs, training),
            "references_style": describe([item.references[0] for item in scored], training),
            "unsupported": claims.count_unsupported(stated),
        }
        # A checker doubts true sentences too, and a rule raises false alarms, so people's texts give the scale.
        if of_people := [*(["truth", "words"] if "truth" in scores.stats else ()), *of_fields]:
            people = Scorer(scored, of_people, models=models).score([it.references[0] for it in scored])
            headline[split]["references"], details[split]["references_intervals"] = people.overall, people.intervals()
        # It chooses nothing and costs a pass of captioning, so it is scored on the last split alone.
        if untuned and is_last:
            before = scorer.score(caption_items(untuned, scored, cache))
            headline[split]["untuned"] = before.overall
            details[split] |= {"untuned_intervals": before.intervals(), "over_untuned": scores.difference_from(before)}
        if bundle.facts:
            swap = is_last or not slow_parts(bundle)
            controls = score_controls(bundle, scored, in_split(items, "train"), cache, swap)
            headline[split] |= {name: it.overall for name, it in controls.items()}
            details[split]["controls"] = {
                name: {"intervals": it.intervals(), "lead": leads(scores, it, scored)} for name, it in controls.items()
            }
        if split == "val":
            details[split]["searches"] = _compare_searches(bundle, scored, cache, paragraphs, checker)
        warnings += scores.warnings
        write_json_lines(folder / PREDICTIONS / f"{split}.jsonl", _predictions(result, scored, stated))
    for name, content in ((METRICS, headline), (DETAILS, details), (CONTROL_PLOT, bars)):
        write_json(folder / name, content)
    return list(dict.fromkeys(warnings))


def _if_it_loads(checker: CachedChecker | None, warnings: list[str]) -> CachedChecker | None:
    """One that does not costs only its own scores, and not the trained model."""
    try:
        return checker if checker and checker.name else None
    except ParacapError as error:
        hint = "Check evaluate.checker and the network, and then run `dvc repro --force --downstream evaluate`."
        warnings.append(f"Truth was not measured, and the gate compares nothing without it. {error.cause}\n{hint}")
        return None


def _predictions(result: EvalResult, items: Sequence[Item], stated: list[claims.Claims]) -> Iterator[dict[str, Any]]:
    """Each has its CIDEr, its truth and the user's metrics, by sentence too where a metric has that."""
    scores = result.scores
    for at, (item, paragraph) in enumerate(zip(items, result.paragraphs, strict=True)):
        row: dict[str, Any] = {"image": item.photo.image, "paragraph": paragraph, "references": item.references}
        row |= {name: float(it[at]) for name, it in scores.per_image.items() if name in PER_PHOTO or is_plugin(name)}
        if sentences := {name: stats.sentences[at] for name, stats in scores.stats.items() if stats.sentences}:
            row["sentences"] = sentences
        yield row | {"unsupported": claims.listed(stated[at])}


def _compare_searches(
    bundle: Captioner, items: list[Item], cache: FeatureCache, shipped: list[str], checker: CachedChecker | None
) -> dict[str, Any]:
    """The bundle's search beside the other kind. Only ever on val, which is where a choice between them belongs."""
    decode = bundle.manifest.decode
    models = Models(checker, facts=bundle.facts)
    scorer = Scorer(items, [*NGRAM_METRICS, *(TRUTH_METRICS if checker else ())], models=models)
    other = decode.model_copy(update={"checker": None, "beam": 2 if decode.beam == 1 and not decode.checker else 1})
    written = {_search_name(decode): shipped, _search_name(other): caption_items(bundle, items, cache, other)}
    return {name: scorer.score(written[name]).overall for name in sorted(written, reverse=True)}


def _search_name(decode: DecodeSettings) -> str:
    return "checked" if decode.checker else "greedy" if decode.beam == 1 else f"beam_{decode.beam}"
