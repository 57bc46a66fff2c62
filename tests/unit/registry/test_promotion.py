"""Moving the champion alias, and moving it back."""

from functools import partial
from itertools import count

import pytest

from paracap.core.errors import ParacapError
from paracap.inference.manifest import STEP_GRAPH
from paracap.registry import promotion


def test_rollback_goes_back_through_promotions_from_the_shell_and_from_mlflow_alike(shop):
    for _ in range(3):
        shop.train()
    shop.move_in_mlflow(3)
    assert shop.promote(2).version == 3
    shop.move_in_mlflow(4)
    assert [promotion.rollback(shop.registry).version for _ in range(3)] == [2, 3, 1]
    assert shop.events == [("promotion", n) for n in (3, 2, 4)] + [("rollback", n) for n in (2, 3, 1)]
    with pytest.raises(ParacapError, match="no earlier champion"):
        promotion.rollback(shop.registry)
    assert shop.champion == 1


def test_rollback_skips_a_deleted_version_and_nothing_promotes_a_damaged_one(shop):
    for number in (2, 3):
        shop.train()
        shop.promote(number)
    shop.client.delete_model_version(shop.registry.name, "2")
    assert promotion.rollback(shop.registry).version == 1
    (shop.registry.fetch_bundle(shop.registry.resolve("3")) / STEP_GRAPH).write_text("torn")
    with pytest.raises(ParacapError, match="damaged"):
        shop.promote(3)
    assert shop.champion == 1


class Killed(BaseException):
    pass


def kill_after(writes, move, client):
    """Let it make that many changes to the registry. Returns whether it had more to make."""
    made = count()

    def write(real, *arguments):
        if next(made) == writes:
            raise Killed
        return real(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        for name in dir(client):
            if name.startswith(("set_", "delete_")):
                patch.setattr(client, name, partial(write, getattr(client, name)))
        try:
            move()
        except Killed:
            return True
    return False


@pytest.mark.parametrize("is_watched", [False, True])  # `paracap up` looks at the alias every two seconds.
def test_a_move_that_is_killed_anywhere_and_run_again_ends_where_it_was_going(shop, is_watched):
    registry = shop.registry
    shop.train()
    shop.train()
    shop.promote(2)
    for writes in count():
        shop.client.set_registered_model_alias(registry.name, "challenger", "3")
        kill_after(writes, partial(shop.promote, 3), shop.client)
        shop.promote(3)
        assert (shop.aliases, promotion.history(registry)) == ([[], [], ["champion"]], [1, 2, 3])
        if was_killed := kill_after(writes, partial(promotion.rollback, registry), shop.client):
            if is_watched:
                promotion.sync_champion(registry)
            assert promotion.rollback(registry).version == 2
        assert (shop.aliases, promotion.history(registry)) == ([[], ["champion"], []], [1, 2])
        if not was_killed:
            break
    assert writes >= 4
    assert promotion.rollback(registry).version == 1
