import re

import paracap


def colours(text):
    return set(re.findall(r"\b(?:red|orange|yellow|green|blue|purple|brown|black|white)\b", text.lower()))


class Colours(paracap.Metric):
    """The share of the references' colours that a paragraph names."""

    def score(self, items, texts):
        wanted = [colours(" ".join(item.references)) for item in items]
        return [len(colours(text) & want) / max(len(want), 1) for text, want in zip(texts, wanted, strict=True)]
