"""The files that the evaluate stage leaves in reports/."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from paracap.core.files import write_json, write_json_lines
from paracap.core.items import Item, in_split
from paracap.core.plugins import is_plugin
from paracap.data.dataset import training_texts
from paracap.data.demo.scenes import Scene, score_facts
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.bundle import EvalResult, caption_items, misplace
from paracap.evaluation.retrieval import RetrievalModel, try_retrieval
from paracap.inference.captioner import Captioner
from paracap.metrics import claims
from paracap.metrics.names import COCO_METRICS, NGRAM_METRICS
from paracap.metrics.scorer import Scorer
from paracap.metrics.style import describe

METRICS, DETAILS, CONTROL_PLOT, PREDICTIONS = "metrics.json", "details.json", "control.json", "predictions"


def write_reports(
    folder: Path,
    bundle: Captioner,
    items: Sequence[Item],
    cache: FeatureCache,
    truth: Mapping[str, Scene] | None,
    retrieval_models: Sequence[RetrievalModel] = (),
    metrics: Sequence[str] = COCO_METRICS,
) -> list[str]:
    """Score val and test, and return any warnings. `truth` is what each scene holds, when the data is the demo."""
    headline: dict[str, Any] = {}
    details: dict[str, Any] = {}
    bars, warnings, training = [], [], training_texts(items)
    names = claims.find_names(text for item in items for text in item.references)
    for split in ("val", "test"):
        if len(scored := in_split(items, split)) < 2:
            warnings.append(f"The {split} split has fewer than 2 photos, so it was not scored.")
            continue
        scorer = Scorer(scored, metrics, cache.photo_folder)
        result = paragraphs, scores, wrong_image = EvalResult.of(caption_items(bundle, scored, cache), scorer)
        own, wrong = dict(scores.overall), dict(wrong_image.overall)
        for photo, row, texts in (("own", own, paragraphs), ("wrong", wrong, misplace(paragraphs))):
            bars.append({"scored_on": f"{split}, {photo} photo", "cider": row["cider"]})
            if truth:
                facts = score_facts(texts, [truth[item.photo.image] for item in scored])
                row |= {f"facts_{name}": 100 * share for name, share in facts.items()}
        headline[split] = own | {"wrong_image": wrong}
        # The data decides, but a pretrained policy can write names that the data has never had.
        known = claims.find_names(paragraphs) | names
        stated = [claims.unsupported(text, it.references, known) for text, it in zip(paragraphs, scored, strict=True)]
        details[split] = {
            "photos": len(scored),
            "signature": scores.signature,
            "intervals": scores.intervals(),
            "style": describe(paragraphs, training),
            "references_style": describe([item.references[0] for item in scored], training),
            "unsupported": claims.count_unsupported(stated),
        }
        if retrieval_models:
            encoder = bundle.encoder.info.name
            details[split]["retrieval"] = try_retrieval(retrieval_models, scored, paragraphs, encoder, warnings.append)
        if split == "val":
            details[split]["searches"] = _compare_searches(bundle, scored, cache, paragraphs)
        warnings += scores.warnings
        write_json_lines(folder / PREDICTIONS / f"{split}.jsonl", _predictions(result, scored, stated))
    for name, content in ((METRICS, headline), (DETAILS, details), (CONTROL_PLOT, bars)):
        write_json(folder / name, content)
    return list(dict.fromkeys(warnings))


def _predictions(result: EvalResult, items: Sequence[Item], stated: list[claims.Claims]) -> Iterator[dict[str, Any]]:
    """Each has its CIDEr and its value in each of the user's metrics, by sentence too where a metric has that."""
    scores = result.scores
    for at, (item, paragraph) in enumerate(zip(items, result.paragraphs, strict=True)):
        row: dict[str, Any] = {"image": item.photo.image, "paragraph": paragraph, "references": item.references}
        row |= {name: float(it[at]) for name, it in scores.per_image.items() if name == "cider" or is_plugin(name)}
        if sentences := {name: stats.sentences[at] for name, stats in scores.stats.items() if stats.sentences}:
            row["sentences"] = sentences
        yield row | {"unsupported": claims.listed(stated[at])}


def _compare_searches(bundle: Captioner, items: list[Item], cache: FeatureCache, shipped: list[str]) -> dict[str, Any]:
    """The bundle's search beside the other kind. Only ever on val, which is where a choice between them belongs."""
    decode, scorer = bundle.manifest.decode, Scorer(items, NGRAM_METRICS)
    other = decode.model_copy(update={"beam": 2 if decode.beam == 1 else 1})
    by_beam = sorted({decode.beam: shipped, other.beam: caption_items(bundle, items, cache, other)}.items())
    return {"greedy" if beam == 1 else f"beam_{beam}": scorer.score(texts).overall for beam, texts in by_beam}
