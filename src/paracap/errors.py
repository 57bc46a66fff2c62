"""The one error that paracap raises on purpose."""

from collections.abc import Iterable


class ParacapError(Exception):
    """Something that the user can put right. The command line prints it without a traceback and exits 2."""

    exit_code = 2

    def __init__(self, cause: str, mend: str) -> None:
        super().__init__(cause, mend)
        self.cause = cause
        self.mend = mend

    def __str__(self) -> str:
        return f"{self.cause}\n{self.mend}"


def from_os_error(error: OSError) -> ParacapError:
    """A full disk or a forbidden folder is the user's to mend, wherever it turns up."""
    where = f": {error.filename}" if error.filename else ""
    return ParacapError(f"{error.strerror or error}{where}.", "Check the path, its permissions and the free space.")


def first_few(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """Name the start of a long list in a message, and count the rest."""
    names = [str(item) for item in items]
    rest = [f"and {len(names) - limit:,} more"] if len(names) > limit else []
    return separator.join(names[:limit] + rest)
