"""Reviewers' decisions: how they are stored, and what they mean for training and for a sheet.

`entries` is the format, and `log` stores it by way of `journal` and `index`. `matching` finds an item's decision.
`training` makes data of the decisions, `sheet` says what they mean for a sheet's items, and `writer` fills that in.
`cache` takes an erased item out of the drafts and photos that reviewing keeps.
"""

from paracap.data.reviews.entries import Action, Decision, ItemKey
from paracap.data.reviews.log import ConflictError, ReviewLog

__all__ = ["Action", "ConflictError", "Decision", "ItemKey", "ReviewLog"]
