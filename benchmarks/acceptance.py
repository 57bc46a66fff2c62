"""How often a steady acceptance rate is said to fall, and how soon a real fall and its recovery are found.

Each decision is an independent draw. A stream counts as an alarm if a look after any of its decisions would give one.
"""

from collections.abc import Sequence

import numpy as np

from paracap.evaluation.rate_changes import Change, changes, since_last_change

TRIALS = 1000
draw = np.random.default_rng(0)


def stream(*parts: tuple[int, float]) -> list[bool]:
    return np.concatenate([draw.random(count) < rate for count, rate in parts]).tolist()


def shares_within(firsts: Sequence[Change | None], limits: Sequence[int], start: int = 0) -> str:
    """Of the streams that had no alarm before `start`."""
    ends = np.array([it.end - start if it else np.inf for it in firsts])
    return ", ".join(f"{np.mean(ends[ends > 0] <= limit):.1%} within {limit:,}" for limit in limits)


def main() -> None:
    for rate in (0.2, 0.5, 0.8, 0.95):
        pairs = ((stream((2000, rate)), since_last_change(stream((200, rate)))) for _ in range(TRIALS))
        firsts = [next(changes(*pair), None) for pair in pairs]
        print(f"Steady at {rate:.0%}, as the last champion was for 200. Alarms: {shares_within(firsts, (200, 2000))}.")
    firsts = [next(changes(stream((10_000, 0.5)), stream((200, 0.5))), None) for _ in range(TRIALS // 4)]
    print(f"Steady at 50% for longer. Alarms: {shares_within(firsts, (10_000,))}.")

    for fallen in (0.4, 0.5, 0.6, 0.7):
        own = [next(changes(stream((200, 0.8), (200, fallen))), None) for _ in range(TRIALS)]
        new = [next(changes(stream((200, fallen)), stream((200, 0.8))), None) for _ in range(TRIALS)]
        print(f"From 80% for 200, to {fallen:.0%}. In one version: {shares_within(own, (25, 50, 100, 200), 200)}.")
        print(f"  In the next champion: {shares_within(new, (25, 50, 100, 200))}.")

    stays = [len(list(changes(stream((200, 0.8), (1000, 0.5))))) for _ in range(TRIALS)]
    print(f"A fall to 50% that lasts for 1,000 is found twice in {np.mean(np.array(stays) > 2):.1%}.")
    returns = [list(changes(stream((200, 0.8), (200, 0.5), (200, 0.8)))) for _ in range(TRIALS)]
    print(f"A recovery after 200 is found within 200 in {np.mean([not it[-1].is_fall for it in returns if it]):.1%}.")


if __name__ == "__main__":
    main()
