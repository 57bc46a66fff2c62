"""The COCO tools' jars are the oracle. METEOR takes seconds to start, so one process serves all that is ours."""

import json
import random
import runpy
import shutil
import subprocess
from importlib.resources import files

import numpy as np
import pytest
from pycocoevalcap.tokenizer import ptbtokenizer

from paracap.data.readers import read_source
from paracap.metrics import meteor
from paracap.metrics.names import COCO_METRICS, NGRAM_METRICS
from paracap.metrics.official import OfficialScorer
from paracap.metrics.scorer import Scorer
from paracap.text.ptb import tokenize

pytestmark = pytest.mark.external

REFERENCES = [["A red car is parked."], ["Two dogs run on the grass."], ["A bird flies high.", "One bird is up."]]
PREDICTIONS = ["A red car is here.", "Two dogs sit on the grass.", "A bird is high."]
AWKWARD = ["", " ", "a\nb", "a\r\nb\rc", "a\fb\vc\x85d\u2028e\u2029f", "a ||| b", "|||", "😀", "犬 كلب", "\ud83d\x00"]
CHINESE = ["一只黑狗在草地上跑。", "两个孩子坐在长椅上，吃着苹果。", "红色的汽车停在路边。"]
NEARLY = ["一只白狗在草地上跑。", "两个孩子坐在草地上。", "蓝色的汽车停在门口。"]


@pytest.fixture(scope="module")
def real_meteor(java, tmp_path_factory):
    """Started from a path with a space, in an ASCII locale with a decimal comma: no score may depend on those."""
    folder = shutil.copytree(files("pycocoevalcap") / "meteor", tmp_path_factory.mktemp("java") / "my programs")
    process = meteor.MeteorProcess(folder)
    with pytest.MonkeyPatch.context() as patch:
        for name in "JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS":
            patch.setenv(name, "-Duser.language=de -Duser.country=DE -Dfile.encoding=US-ASCII")
        patch.setenv("LC_ALL", "C")
        process.ask(["SCORE ||| a ||| a"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(meteor, "shared_process", process)
        yield
    process.close()


def assert_agrees(scores, name, overall, per_image):
    assert scores.overall[name] == pytest.approx(overall, abs=1e-9), name
    np.testing.assert_allclose(scores.per_image[name], per_image, rtol=0, atol=1e-9, err_msg=name)


def test_every_metric_on_generated_prose(real_meteor):
    draw = random.Random(0)
    subjects = ["A dog", "Two dogs", "The man's puppy", "Mr. Lee", "A café", "The (red) car", "An automobile"]
    verbs = ["runs", "is running", "isn't sitting", "cannot stand", "sits", "waits, at 10:30,"]
    places = ["on the grass.", "in front of a t-shirt!", "near 2 trees", 'by a "STOP" sign.\n', "outside.It rains."]

    def paragraph():
        return " ".join(draw.choice(part) for _ in range(draw.randint(1, 4)) for part in (subjects, verbs, places))

    references = [[paragraph() for _ in range(draw.choice([1, 1, 2, 5]))] for _ in range(120)]
    predictions = [references[0][0], "", "😀 ||| 日本語\r\u2028dog", *(paragraph() for _ in references[3:])]
    ours, official = Scorer(references).score(predictions), OfficialScorer(references).score(predictions)
    for name in COCO_METRICS:
        assert_agrees(ours, name, official.overall[name], official.per_image[name])


@pytest.mark.parametrize(("system", "metrics"), [("xe", NGRAM_METRICS), ("scst", COCO_METRICS)], ids=["xe", "scst"])
def test_real_predictions_score_as_the_coco_tools_recorded(real_data, real_meteor, system, metrics):
    folder = real_data / "scored-predictions"
    recorded = json.loads((folder / f"{system}_test.json").read_bytes())
    annotations = json.loads((folder / "references_test.json").read_bytes())["annotations"]
    rows = [recorded["imgToEval"][str(annotation["image_id"])] for annotation in annotations]
    scorer = Scorer([[annotation["caption"]] for annotation in annotations], metrics)
    scores = scorer.score([row["caption"] for row in rows])
    keys = {key.lower(): key for key in recorded["overall"]}
    for name in metrics:
        assert_agrees(scores, name, 100 * recorded["overall"][keys[name]], [100 * row[keys[name]] for row in rows])


@pytest.mark.parametrize("text", AWKWARD, ids=ascii)
def test_an_awkward_text_changes_no_other_image(real_meteor, text):
    plain = Scorer(REFERENCES).score(PREDICTIONS)
    as_prediction = Scorer(REFERENCES).score([text, *PREDICTIONS[1:]])
    as_reference = Scorer([[text], *REFERENCES[1:]]).score(PREDICTIONS)
    for name in COCO_METRICS:
        assert np.isfinite(as_prediction.per_image[name]).all()
        assert as_prediction.per_image[name][1:].tolist() == plain.per_image[name][1:].tolist()
        # CIDEr's weights come from all the references, by definition.
        if name != "cider":
            assert as_reference.per_image[name][1:].tolist() == plain.per_image[name][1:].tolist()


def test_the_official_tools_are_given_the_same_characters(java):
    references = [[text] for text in CHINESE]
    ours, official = Scorer(references).score(NEARLY), OfficialScorer(references).score(NEARLY)
    assert official.overall == pytest.approx(ours.overall)
    assert official.overall["meteor"] is None
    assert "+char-1|" in official.signature


def jar_words(java, texts):
    jar = files("pycocoevalcap") / "tokenizer" / ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR
    command = [java, "-cp", jar, "edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    lines = "\n".join(" ".join(text.splitlines()) for text in texts)
    output = subprocess.run(command, input=lines.encode(), capture_output=True, check=True, timeout=120).stdout
    rows = output.decode().split("\n")[: len(texts)]
    return [[word for word in row.split() if word not in ptbtokenizer.PUNCTUATIONS] for row in rows]


def test_the_tokenizers_cases_are_what_the_jar_gives(java, pytestconfig):
    cases = runpy.run_path(pytestconfig.rootpath / "tests/unit/metrics/test_ptb.py")["CASES"]
    assert jar_words(java, [text for text, _ in cases]) == [words.split() for _, words in cases]


@pytest.mark.parametrize("name", ["stanford", "flickr8k"])
def test_agrees_with_the_jar_on_real_texts(java, real_data, name):
    texts = [record.text for record in read_source(real_data / name).records]
    differing = [text for text, words in zip(texts, jar_words(java, texts), strict=True) if tokenize(text) != words]
    assert len(differing) <= len(texts) // 1000, differing[:5]
