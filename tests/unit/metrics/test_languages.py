"""Scripts without spaces, and languages other than English."""

import numpy as np
import pytest

from paracap.core.files import read_json, write_json
from paracap.inference.filters import Punctuation
from paracap.metrics.names import NGRAM_METRICS
from paracap.metrics.scorer import Scorer
from paracap.metrics.style import describe
from paracap.reporting.sweep import cut_to_length
from paracap.text.scored_words import tokenize
from paracap.text.vocabulary import Vocabulary

CHINESE = ["一只黑狗在草地上跑。", "两个孩子坐在长椅上，吃着苹果。", "红色的汽车停在路边。"]
NEARLY = ["一只白狗在草地上跑。", "两个孩子坐在草地上。", "蓝色的汽车停在门口。"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("黑狗，在「草地」上跑！", "黑 狗 在 草 地 上 跑"),
        ("黑狗 在 草地", "黑 狗 在 草 地"),
        ("Air-Max跑鞋，3.5厘米、２０２４年", "air-max 跑 鞋 3.5 厘 米 2024 年"),
        ("ｺｰﾋｰ･カップが𠮷田に｡", "コ ー ヒ ー カ ッ プ が 𠮷 田 に"),
        ("น้ำใส หมาวิ่ง", "น้ำ ใ ส ห ม า วิ่ ง"),
        ("개가 뛴다. The man's café isn't open.", "개가 뛴다 the man 's café is n't open"),
    ],
    ids=ascii,
)
def test_characters_count_only_in_scripts_without_spaces(text, words):
    assert tokenize(text) == words.split()


def test_chinese_scores_as_the_same_text_with_a_word_for_each_character():
    def spelled(text):
        return " ".join(f"c{ord(character)}" for character in text if character.isalpha())

    ours = Scorer([[text] for text in CHINESE], NGRAM_METRICS).score(NEARLY)
    plain = Scorer([[spelled(text)] for text in CHINESE], NGRAM_METRICS).score(list(map(spelled, NEARLY)))
    assert ours.overall == plain.overall
    assert ours.per_image["bleu_1"][0] == pytest.approx(100 * 8 / 9)
    assert "tok:ptb-1+char-1|" in ours.signature
    assert "tok:ptb-1|" in plain.signature


def test_english_that_quotes_a_sign_keeps_the_coco_tools_words():
    references = [["A sign says 出口."]] + [["Two brown dogs run on the grass beside a long white fence."]] * 5
    scores = Scorer(references, ["rouge_l"]).score(["A sign says 入口."] * 6)
    assert scores.per_image["rouge_l"][0] == pytest.approx(75)
    assert "tok:ptb-1|" in scores.signature


def test_the_reward_ranks_a_near_text_above_a_far_one():
    scorer = Scorer([[text] for text in CHINESE], ["cider"], as_reward=True)
    exact, near, far = scorer.stats("cider", scorer.items[:1] * 3, [CHINESE[0], *NEARLY[::2]]).per_item
    assert exact > near > exact / 2 > exact / 20 > far


@pytest.mark.parametrize(
    ("text", "repeats", "unfinished", "words"),
    [
        ("狗在跑。猫在睡。", 0, 0, 6),
        ("狗在跑。狗在跑。", 1, 0, 6),
        ("狗在跑.狗在跑", 1, 1, 6),
        ("「犬だ。」「犬だ。」", 1, 0, 4),
        ("หมานอน แมวนอน", 0, 0, 12),
        ("หมานอน หมานอน", 1, 0, 12),
    ],
    ids=ascii,
)
def test_style_knows_where_these_sentences_end(text, repeats, unfinished, words):
    style = describe([text])
    assert (style["repeats_sentence"], style["ends_mid_sentence"], style["mean_words"]) == (repeats, unfinished, words)


def test_a_paragraph_is_cut_to_a_length_in_characters():
    assert cut_to_length("狗在跑。2只猫在睡。鸟在飞。", "天很蓝啊") == ["狗在跑。"]
    assert cut_to_length("狗在跑。猫在睡。鸟在飞。", "天很蓝海也很蓝") == ["狗在跑。", "猫在睡。"]
    assert cut_to_length("หมานอน แมวนอน นกบิน", "ปลาทอง") == ["หมานอน"]


@pytest.mark.parametrize(
    "text", [*CHINESE, "这是Nike跑鞋，长28厘米。", "看板に「止まれ。」", "หมาวิ่ง แมวนอน"], ids=ascii
)
def test_a_vocabulary_writes_no_spaces_that_the_texts_lack(text):
    vocabulary = Vocabulary.build([text] * 2, min_count=1)
    assert vocabulary.decode(vocabulary.encode(text)) == text


def test_a_wide_bracket_leaves_a_sentence_ended_except_in_a_vocabulary_stored_without_them(tmp_path):
    def is_ended():
        vocabulary = Vocabulary.load(file)
        return Punctuation.of(vocabulary).ends(np.array([vocabulary.encode(text)]))[0, -1]

    text, file = "看板に「止まれ。」", tmp_path / "vocabulary.json"
    Vocabulary.build([text], min_count=1).save(file)
    assert is_ended()
    write_json(file, {key: value for key, value in read_json(file).items() if key != "closers"})
    assert not is_ended()
