import shutil

import pytest

from paracap.core.errors import ParacapError
from paracap.metrics import meteor_process
from paracap.metrics.official import OfficialScorer
from paracap.metrics.scorer import Scorer

# Answers each request with its length, 23 times over.
ECHO = "for line in sys.stdin: print(*[len(line.strip())] * 23)"


def score_a_dog():
    return Scorer([["A dog runs."]], ["meteor", "bleu_1"]).score(["A dog runs."])


def test_without_java_meteor_is_missing_and_not_zero(no_java):
    scores = score_a_dog()
    assert scores.overall == {"bleu_1": pytest.approx(100), "meteor": None}
    assert list(scores.intervals()) == list(scores.per_image) == ["bleu_1"]
    assert "Java was not found. Install Java" in scores.warnings[0]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("time.sleep(60)", "no answer in 2 s"),
        ("sys.exit('Could not reserve the heap')", "Could not reserve the heap"),
        ("sys.exit('java.lang.OutOfMemoryError')", "Shorten any text"),
        ("print('Error: specify SCORE or EVAL'); time.sleep(60)", "specify SCORE"),
    ],
)
def test_a_failing_java_is_reported(install_java, source, reason):
    install_java(source)
    scores = score_a_dog()
    assert scores.overall["meteor"] is None
    assert reason in scores.warnings[0]


def test_java_that_reads_nothing_cannot_block_a_long_request(install_java):
    install_java("time.sleep(60)")
    with pytest.raises(ParacapError, match="no answer"):
        meteor_process.shared_process.ask(["word " * 1000] * 1000)


def test_answers_left_by_a_failure_never_reach_the_next_caller(install_java):
    install_java(f"input(); print('nonsense')\n{ECHO}")
    with pytest.raises(ParacapError):
        meteor_process.shared_process.ask(["a", "bb"])
    install_java(ECHO)
    assert meteor_process.shared_process.ask(["ccc"])[:, 0].tolist() == [3]


def test_one_java_serves_every_call_and_its_warnings_are_skipped(install_java):
    install_java(f"print('[0.001s][warning][os] low on memory')\n{ECHO}")
    assert meteor_process.shared_process.ask(["a", "bb"])[:, 0].tolist() == [1, 2]
    install_java("sys.exit('started again')")
    assert meteor_process.shared_process.ask(["ccc"])[:, 0].tolist() == [3]


def test_a_path_with_a_space_in_a_decimal_comma_locale(java, tmp_path, monkeypatch):
    references, predictions = [["A man is in front of a café."]], ["A guy stands before the CAFÉ."]
    expected = Scorer(references, ["meteor"]).score(predictions).overall["meteor"]
    folder = shutil.copytree(meteor_process.jar_folder(), tmp_path / "my programs")
    for name in "JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS":
        monkeypatch.setenv(name, "-Duser.language=de -Duser.country=DE -Dfile.encoding=US-ASCII")
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setattr(meteor_process, "shared_process", meteor_process.MeteorProcess(folder))
    try:
        assert Scorer(references, ["meteor"]).score(predictions).overall["meteor"] == expected > 0
    finally:
        meteor_process.shared_process.close()


def test_the_official_tools_report_a_failing_java_without_their_deadlock(install_java):
    install_java("if '-cp' in sys.argv: print('a dog')")
    with pytest.raises(ParacapError, match="pycocoevalcap failed"):
        OfficialScorer([["a dog"]], ["meteor"]).score(["a dog"])
