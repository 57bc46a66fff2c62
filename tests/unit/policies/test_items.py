"""How policies and their batches take an item's photos and fields."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from catalogue import catalogue, regions_of
from PIL import Image

from paracap.core.settings.schema import ModelSettings, TrainSettings
from paracap.inference.encoder import Regions
from paracap.inference.inputs import MOST_FIELD_TOKENS, Encoded, policy_inputs
from paracap.policies.base import widen_floats
from paracap.policies.storage import FROM_SCRATCH, load_policy, save_policy, warm_start
from paracap.text.vocabulary import END, START
from paracap.training.batches import Batches
from paracap.training.corpus import InputLoader
from paracap.training.hardware import CPU
from paracap.training.rewards import TextReward

CORPUS = catalogue()
ITEMS = [
    Encoded(regions_of("car", "ball"), fields={"brand": "Kj", "colour": "Red"}),
    Encoded(regions_of("tent")),
    Encoded(regions_of("tent"), fields={"brand": "A much longer name"}),
]


@pytest.fixture(scope="module")
def pretrained(tiny_vlm):
    return CORPUS.new_policy(ModelSettings(policy="pretrained", base=str(tiny_vlm), prompt="Say.")).eval()


@pytest.fixture(params=[*FROM_SCRATCH, "pretrained"])
def policy(request):
    if request.param == "pretrained":
        return request.getfixturevalue("pretrained")
    return CORPUS.new_policy(ModelSettings(policy=request.param, width=16)).eval()


@torch.no_grad()
def read(policy, items, tokens=(START, 5, 6)):
    arrays = policy_inputs(items, policy.tokenizer, policy.config.fields)
    inputs = widen_floats({name: torch.tensor(it) for name, it in arrays.items()})
    return policy.logits(policy(torch.tensor([tokens] * len(items)), *policy.start(inputs)))


def epoch(number, corpus=CORPUS):
    tokenizer = corpus.new_policy(ModelSettings(width=8)).tokenizer
    loader = InputLoader(corpus, tokenizer, CPU.device)
    return tokenizer, list(Batches(corpus, tokenizer, TrainSettings(max_tokens=9), loader).shuffled(number))


def test_padding_changes_nothing_and_each_photo_and_field_something(policy):
    alone = torch.cat([read(policy, [item]) for item in ITEMS])
    torch.testing.assert_close(read(policy, ITEMS), alone, atol=1e-4, rtol=0)
    whole = ITEMS[0]
    for change in ({"regions": regions_of("car", "house")}, {"fields": whole.fields | {"colour": "Blue"}}):
        assert not torch.allclose(read(policy, [replace(whole, **change)]), alone[:1], atol=1e-3)


@torch.no_grad()
def test_the_pretrained_prompt_is_the_bases_own_for_two_photos_and_lines_of_text(pretrained, tiny_vlm):
    processor = transformers.AutoProcessor.from_pretrained(tiny_vlm)
    whole = transformers.AutoModelForImageTextToText.from_pretrained(tiny_vlm)
    photos = [Image.fromarray(it) for it in np.random.default_rng(0).integers(256, size=(2, 9, 9, 3), dtype=np.uint8)]
    chat = "<|im_start|>U:<image><image>Say.\ncolour: Red\nbrand: Kj<end_of_utterance>A: A car."
    theirs = whole(**processor(text=chat, images=photos, do_image_splitting=False, return_tensors="pt"))

    regions = Regions(torch.cat(theirs.image_hidden_states).view(2, 4, -1).numpy(), *ITEMS[0].regions[1:])
    tokens = [START, *pretrained.tokenizer.encode("A car.")]
    ours = read(pretrained, [replace(ITEMS[0], regions=regions)], tokens)
    torch.testing.assert_close(ours[..., 4:], theirs.logits[:, -len(tokens) :, list(pretrained.tokenizer.base_ids)])


def test_a_field_is_only_text_and_is_cut_short(pretrained):
    def tokens(brand):
        item = replace(ITEMS[0], fields={"brand": brand})
        return policy_inputs([item], pretrained.tokenizer, ["brand"])["field_tokens"][0]

    assert pretrained.tokenizer.decode(tokens("<image>\n<end_of_utterance>")) == "brand: <image> <end_of_utterance>"
    assert len(tokens("x " * 5000)) == MOST_FIELD_TOKENS


def test_training_shows_what_captioning_would_and_hides_some_by_its_seed():
    (tokenizer, batches), hidden = epoch(0), {"field": 0, "fields": 0, "photo": 0}
    for batch in batches:
        items, counts = [CORPUS.items[row] for row in batch.items], (batch.inputs["mask"].sum(1) // 4).tolist()
        shown = [
            Encoded(regions_of(*(photo.image for photo in item.photos[:count])), fields=fields)
            for item, count, fields in zip(items, counts, batch.fields, strict=True)
        ]
        for name, expected in policy_inputs(shown, tokenizer, CORPUS.fields).items():
            kept = batch.inputs["mask"] if name in Regions._fields else ...
            np.testing.assert_array_equal(batch.inputs[name][kept], torch.tensor(expected)[kept])
        for item, count, fields, tokens in zip(items, counts, batch.fields, batch.tokens.tolist(), strict=True):
            assert tokenizer.for_item(fields).decode(tokens) == item.references[0]
            hidden["field"] += 0 < len(fields) < len(item.fields)
            hidden["fields"] += not fields
            hidden["photo"] += count < len(item.photos)
    assert all(4 < count < 40 for count in hidden.values()), hidden

    def fields(batches):
        return {row: it for batch in batches for row, it in zip(batch.items, batch.fields, strict=True)}

    assert fields(epoch(0)[1]) == fields(batches) != fields(epoch(1)[1])


def test_a_placeholder_earns_a_reward_only_if_its_field_was_shown():
    tokenizer, item = epoch(0)[0], CORPUS.items[0]
    sample = [START, *tokenizer.for_item(item.fields).encode(item.references[0]), END]
    reward = TextReward([item], tokenizer, {"bleu_1": 1.0})
    shown, hidden = reward([0, 0], torch.tensor([sample] * 2), [item.fields, {}]).paragraphs.tolist()
    assert shown == pytest.approx(1)
    assert hidden < 0.9


def test_a_policy_is_saved_with_its_fields_and_warm_starts_whichever_the_other_read(tmp_path):
    def reading(*names):
        items = [replace(it, fields=dict.fromkeys(names, it.fields["colour"])) for it in CORPUS.items]
        return replace(CORPUS, items=items).new_policy(ModelSettings(width=16)).eval()

    old, new, without, newest = reading("brand", "colour"), reading("size", "colour"), reading(), reading("size")
    save_policy(old, tmp_path)
    assert torch.equal(read(load_policy(tmp_path), ITEMS), read(old, ITEMS))
    assert warm_start(new, tmp_path)
    rows = [it.read_fields.embed.weight[it.tokenizer.encode_field("colour", "Red")] for it in (old, new)]
    assert torch.equal(*rows)

    assert warm_start(without, tmp_path)
    save_policy(without, tmp_path)
    assert warm_start(newest, tmp_path)
    assert torch.equal(newest.photo_gates.weight, old.photo_gates.weight)
