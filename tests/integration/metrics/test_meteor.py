"""METEOR without Java, or with a few lines of Python that stand in for a faulty one."""

import pytest

from paracap.core.errors import ParacapError
from paracap.metrics import meteor
from paracap.metrics.official import OfficialScorer
from paracap.metrics.scorer import Scorer
from paracap.text import ptb
from paracap.text.english import is_english

# Answers each request with its length, 23 times over.
ECHO = "for line in sys.stdin: print(*[len(line.strip())] * 23)"


def score_a_dog():
    return Scorer([["A dog runs."]], ["meteor", "bleu_1"]).score(["A dog runs."])


def test_without_java_meteor_is_missing_and_not_zero(no_java):
    scores = score_a_dog()
    assert scores.overall == {"bleu_1": pytest.approx(100), "meteor": None}
    assert list(scores.intervals()) == list(scores.per_image) == ["bleu_1"]
    assert "Java was not found. Install Java" in scores.warnings[0]
    with pytest.raises(ParacapError, match=r"meteor is needed here.*Java was not found"):
        scores["meteor"]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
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
        meteor.MeteorProcess(timeout=0.5).ask(["word " * 100_000])


def test_answers_left_by_a_failure_never_reach_the_next_caller(install_java):
    install_java(f"input(); print('nonsense')\n{ECHO}")
    with pytest.raises(ParacapError):
        meteor.shared_process.ask(["a", "bb"])
    install_java(ECHO)
    assert meteor.shared_process.ask(["ccc"])[:, 0].tolist() == [3]


def test_one_java_serves_every_call_and_its_warnings_are_skipped(install_java):
    install_java(f"print('[0.001s][warning][os] low on memory')\n{ECHO}")
    assert meteor.shared_process.ask(["a", "bb"])[:, 0].tolist() == [1, 2]
    install_java("sys.exit('started again')")
    assert meteor.shared_process.ask(["ccc"])[:, 0].tolist() == [3]


def test_the_official_tools_report_a_failing_java_without_their_deadlock(install_java):
    install_java("if '-cp' in sys.argv: print('a dog')")
    with pytest.raises(ParacapError, match="pycocoevalcap failed"):
        OfficialScorer([["a dog"]], ["meteor"]).score(["a dog"])


@pytest.mark.parametrize(
    ("text", "english"),
    [
        ("a cat", True),
        ("Zorvex Men Navy Blue Slim Polo. Kalinda Women Printed Kurta.", True),
        ("Zwei Hunde laufen über die Wiese, und ein Kind sitzt auf der Bank.", False),
        ("Une table ronde en bois est devant la porte de la cuisine, avec une lampe orange.", False),
        ("Een man in een rode jas loopt met zijn hond door het park.", False),
        ("Собака бежит по траве.", False),
        ("一只黑狗在草地上跑。", False),
    ],
    ids=ascii,
)
def test_meteor_is_for_english_alone(no_java, text, english):
    assert is_english(ptb.tokenize(text)) == english
    scores = Scorer([[text]], ["meteor"]).score([text])
    assert ("Java" in scores.warnings[0], "English" in scores.warnings[0]) == (english, not english)
