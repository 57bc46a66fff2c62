"""Make text safe to show: escape what a terminal, Markdown or a spreadsheet would act on, and mask passwords."""

import csv
import io
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote

# Without the byte-order mark, Excel on Windows reads a CSV in the system's code page.
CSV_ENCODING = "utf-8-sig"

# Control characters but tab and newline, the marks that reorder a line, and the bytes of a name that is not Unicode.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]")

ADDRESSES = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "PREFECT_API_URL")
_WEB_LOGIN = re.compile(r"(https?://)([^:/]*):(.*)@(.*)")


def for_terminal(text: str) -> str:
    """Control characters are escaped, as Python would write them."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def printable(line: str) -> str:
    """As `for_terminal`, for a name: line breaks and whatever else cannot be seen are written out too."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def for_markdown(text: str) -> str:
    """One line that Markdown shows as it is. An underscore inside a word means nothing there."""
    return re.sub(r"[\\`*\[\]<>|&~]|\b_|_\b|^#", r"\\\g<0>", " ".join(text.split()))


def reads_as_formula(text: str) -> bool:
    return _FORMULA.match(text) is not None


def as_csv(rows: Iterable[Mapping[str, object]], columns: Sequence[str]) -> str:
    """Text that would be a formula gets an apostrophe in front. Numbers stay numbers."""
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({key: _cell(it) if isinstance(it, str) else it for key, it in row.items()} for row in rows)
    return text.getvalue()


def _cell(text: str) -> str:
    return ("'" if reads_as_formula(text) else "") + for_terminal(text)


def separate_logins() -> None:
    """Move a login out of a web address, into the library's own variables. The libraries print addresses freely."""
    # MLflow would send the variables' login to the registry's server too.
    if not os.environ.get("MLFLOW_REGISTRY_URI") and (login := _take("MLFLOW_TRACKING_URI")):
        os.environ["MLFLOW_TRACKING_USERNAME"], os.environ["MLFLOW_TRACKING_PASSWORD"] = login
    if login := _take("PREFECT_API_URL"):
        os.environ["PREFECT_API_AUTH_STRING"] = ":".join(login)


def without_logins(text: str, mask: str = "***@") -> str:
    for name in ADDRESSES:
        # As it was typed, since a password with a bare / or space would escape the pattern below.
        if login := os.environ.get(name, "").partition("://")[2].rpartition("@")[0]:
            text = text.replace(f"{login}@", mask) if ":" in login and login[0] != "/" else text
    return re.sub(r"(?<=://)[^/\s]+@", mask, text)


def _take(name: str) -> tuple[str, str] | None:
    found = _WEB_LOGIN.fullmatch(os.environ.get(name, ""))
    if not found or not (found[2] and found[3]):
        return None
    os.environ[name] = found[1] + found[4]
    return unquote(found[2]), unquote(found[3])
