"""The one error that paracap raises on purpose."""

import errno
import os
import re
from collections.abc import Iterable

# The last is SQLite's.
NO_ROOM = (*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), "database or disk is full")
_SET_ADVICE = re.compile(r", (?:or|which)[^,.;]*?(?: --set [\w.]+=\w+)+")


class ParacapError(Exception):
    """Something that the user can put right. The command line prints it without a traceback and exits 2."""

    exit_code = 2

    def __init__(self, cause: str, hint: str) -> None:
        super().__init__(cause, hint)
        self.cause = cause
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.cause}\n{self.hint}"


class TransientError(ParacapError):
    """A temporary failure, such as an unreachable server. A scheduled run waits, and retries."""


def from_os_error(error: OSError) -> ParacapError:
    """A full disk or a forbidden folder is the user's to fix, wherever it turns up."""
    where = f": {error.filename}" if error.filename else ""
    hint = "Check the path, its permissions and the free space."
    return full_disk(error) or ParacapError(f"{error.strerror or error}{where}.", hint)


def full_disk(error: BaseException) -> ParacapError | None:
    """The error to show if a full disk lies behind this one. Libraries wrap it in their own, or keep only its words."""
    for cause in causes(error):
        if reason := next((words for words in NO_ROOM if words in str(cause)), None):
            where = f": {cause.filename}" if isinstance(cause, OSError) and cause.filename else ""
            return ParacapError(
                f"There is no room to write ({reason}){where}.",
                "Free some space on that disk, and run again. What was finished is kept.",
            )
    return None


def causes(error: BaseException) -> list[BaseException]:
    """The error, and then each that led to it."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    return chain


def without_set_advice(message: str) -> str:
    """For a command that has no --set. The readers of data offer it in a clause of its own, after a plain fix."""
    return _SET_ADVICE.sub("", message)


def first_few(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """Name the start of a long list in a message, and count the rest."""
    names = [str(item) for item in items]
    rest = [f"and {len(names) - limit:,} more"] if len(names) > limit else []
    return separator.join(names[:limit] + rest)
