import pytest
import torch

from paracap.core.settings.schema import ModelSettings
from paracap.policies.base import Shape, take_rows
from paracap.policies.storage import POLICIES, load_policy, new_policy, save_policy
from paracap.text.vocabulary import PAD, START

TOKENS = torch.tensor([[START, 5, 6, PAD, PAD], [START, 7, 8, 9, 4], [START, 4, PAD, PAD, PAD]])


@pytest.fixture(params=POLICIES)
def policy(request):
    torch.manual_seed(0)
    return new_policy(ModelSettings(policy=request.param, width=16), Shape(10, 6, 4)).eval()


@pytest.fixture
def photos():
    torch.manual_seed(1)
    mask = torch.tensor([[True] * 5, [True] * 5, [True, True, False, False, False]])
    return torch.randn(3, 5, 6), torch.rand(3, 5, 4), mask


def read(policy, photos):
    return policy.logits(policy(TOKENS, *policy.start(*photos)))[TOKENS != PAD]


def test_stepping_equals_teacher_forcing(policy, photos):
    memory, state = policy.start(*photos)
    stepped = []
    for token in TOKENS.T:
        logits, state, attention = policy.step(token, memory, state)
        stepped.append(logits)
        torch.testing.assert_close(attention.sum(1), torch.ones(3))
        assert not attention[~photos[2]].any()
    torch.testing.assert_close(torch.stack(stepped, 1)[TOKENS != PAD], read(policy, photos))


def test_masked_regions_count_for_nothing_and_the_rest_for_something(policy, photos):
    vectors, boxes, mask = photos
    noise = torch.randn_like(vectors)
    before = read(policy, photos)
    torch.testing.assert_close(read(policy, (torch.where(mask[..., None], vectors, noise), boxes, mask)), before)
    assert not torch.allclose(read(policy, (noise, boxes, mask)), before, atol=1e-3)


def test_rows_can_be_repeated_and_reordered(policy, photos):
    memory, state = policy.start(*photos)
    _, state, _ = policy.step(TOKENS[:, 0], memory, state)
    rows = torch.tensor([2, 0, 0])
    moved, _, _ = policy.step(TOKENS[rows, 1], take_rows(memory, rows), take_rows(state, rows))
    torch.testing.assert_close(moved, policy.step(TOKENS[:, 1], memory, state)[0][rows])


def test_the_decoder_reads_the_predicted_paragraph_vector(policy, photos):
    before = read(policy, photos)
    with torch.no_grad():
        policy.teb_head[-1].bias += 1
    assert not torch.allclose(read(policy, photos), before, atol=1e-3)


def test_a_saved_policy_loads_the_same(policy, photos, tmp_path):
    save_policy(policy, tmp_path)
    assert torch.equal(read(load_policy(tmp_path), photos), read(policy, photos))
