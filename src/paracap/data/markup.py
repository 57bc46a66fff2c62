"""Turn a description's HTML and escaped line breaks into plain text, and leave any other text as it is."""

import html
import re
import unicodedata
from html.parser import HTMLParser

BLOCKS = frozenset(
    {"article", "blockquote", "body", "br", "dd", "div", "dl", "dt", "figcaption", "figure", "hr", "html", "li", "ol"}
    | {"h1", "h2", "h3", "h4", "h5", "h6", "p", "pre", "section", "table", "td", "th", "tr", "ul"}
)
INLINE = frozenset({"a", "b", "cite", "em", "font", "i", "img", "meta", "small", "span", "strong", "sub", "sup", "u"})
HIDDEN = frozenset({"script", "style", "title"})

# A known tag, well formed. "a <b and c> d" and "<name>" are prose.
_TAG = re.compile(rf"(?i)</?(?:{'|'.join(sorted(BLOCKS | INLINE | HIDDEN))})(?:\s+[\w:-]+\s*=[^<>]*+)?\s*+/?>")
# With its semicolon, which a browser does not ask for: "R&D&copy" is prose too.
_ENTITY = re.compile(r"&(?:[A-Za-z][A-Za-z0-9]{1,31}|#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6});")
_CDATA = re.compile(r"(?s)\A<!\[CDATA\[(.*)\]\]>\Z")
_COMMENT = re.compile(r"<!--(?:[^<-]|<(?!!--)|-(?!->))*+-->")
# WooCommerce and database dumps write a line break as a backslash and n. A Windows path has none, nor has \\n.
_ESCAPED_BREAK = re.compile(r"(\b[A-Za-z]:\\(?!r\\n|n\\n)[^\s<]*+|(?<!\S)\\\\[^\s<]++|\\\\)|(?:\r|\\r)?\\n(?:\\t)*+")


def plain_text(text: str) -> str:
    # macOS may store é as two characters, which would make two words of one.
    return unicodedata.normalize("NFC", _without_html(_with_breaks(text).strip())).strip()


def has_tags(text: str) -> bool:
    return _TAG.search(text) is not None


def _with_breaks(text: str) -> str:
    return _ESCAPED_BREAK.sub(lambda found: found[1] or "\n", text) if "\\n" in text else text


def _without_html(text: str) -> str:
    text = _COMMENT.sub("", _CDATA.sub(r"\1", text))
    if text.startswith("&lt;") and _TAG.match(unescaped := html.unescape(text)):  # A feed escapes its HTML.
        text = unescaped
    if not has_tags(text):
        return _ENTITY.sub(_character, text)
    parser = _VisibleText()
    parser.feed(text)
    parser.close()
    lines = (" ".join(line.split()) for line in "".join(parser.parts).split("\n"))
    return "\n".join(filter(None, lines))


def _character(entity: re.Match[str]) -> str:
    # html.unescape alone would also read the start of an unknown name, as in "&notes;".
    character = html.unescape(entity[0])
    return entity[0] if len(character) > 2 else character


class _VisibleText(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._hidden = False

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._hidden = tag in HIDDEN
        if tag in BLOCKS:
            self.parts.append("\n")

    def handle_endtag(self, tag: str) -> None:
        self._hidden = False
        if tag in BLOCKS:
            self.parts.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._hidden:
            self.parts.append(data)
