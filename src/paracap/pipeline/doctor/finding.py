"""What one check found. A check may also raise ParacapError, which counts as broken."""

from typing import Literal, NamedTuple


class Finding(NamedTuple):
    state: Literal["ok", "absent", "broken"]  # paracap can do without what is absent, or makes it when it is needed.
    said: str
    hint: str = ""
