"""A chat about a photo, as LLaVA, ShareGPT4V and LLaMA-Factory keep one: a list of turns."""

import json
import re
from typing import Any

ASSISTANTS = ("gpt", "assistant")
PHOTO_TOKEN = "<image>"

_PRINTED = re.compile(r"""\s*+\[\s*+\{\s*+["'](?:from|value|role|content)["']\s*+:""")


def is_chat(cell: Any) -> bool:
    match cell:
        case [{"from": _, "value": _} | {"role": _, "content": _}, *_]:
            return True
    return isinstance(cell, str) and _PRINTED.match(cell) is not None


def first_reply(chat: Any) -> Any:
    """What the assistant says on being shown the photo, if anything. Its later turns answer other questions.

    Raises ValueError for a chat that was printed into a cell, other than as JSON.
    """
    try:
        turns = [turn for turn in (json.loads(chat) if isinstance(chat, str) else chat) if isinstance(turn, dict)]
    except RecursionError:
        raise ValueError("It is nested too deep.") from None
    shown = next((at for at, turn in enumerate(turns) if PHOTO_TOKEN in str(_content(turn))), 0)
    return next((_content(turn) for turn in turns[shown:] if turn.get("from", turn.get("role")) in ASSISTANTS), None)


def _content(turn: dict[str, Any]) -> Any:
    """A string, or a list of parts of which some are text."""
    content = turn.get("value", turn.get("content"))
    if not isinstance(content, list):
        return content
    return "\n".join(str(part["text"]) for part in content if isinstance(part, dict) and part.get("text"))
