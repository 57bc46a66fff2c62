"""A user's own reward, named `module:function` in train.reward."""

import traceback
from collections.abc import Sequence
from importlib import import_module

import numpy as np

from paracap.core.errors import ParacapError

CONTRACT = "It is called as function(paragraphs, references, images), and returns a finite number for each paragraph."


class OwnReward:
    def __init__(self, name: str) -> None:
        self.name = name
        module_name, _, function_name = name.partition(":")
        try:
            module = import_module(module_name)
        except Exception as error:
            if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
                raise ParacapError(
                    f"train.reward names {name}, but there is no module {module_name}.",
                    f"Put {module_name.replace('.', '/')}.py beside params.yaml, or correct the name.",
                ) from None
            raise self._failure(error, "Correct the module.") from None
        if not callable(function := getattr(module, function_name, None)):
            raise ParacapError(
                f"{getattr(module, '__file__', None) or module_name} has no function {function_name}.",
                "Correct train.reward. A module of yours must not share its name with an installed one.",
            )
        self.function = function

    def __call__(self, paragraphs: list[str], references: list[Sequence[str]], images: list[str]) -> np.ndarray:
        try:
            # A copy, since the other rewards read the same list.
            scores = np.asarray(self.function(list(paragraphs), references, images), dtype=np.float64)
        except Exception as error:
            raise self._failure(error, CONTRACT) from None
        if scores.shape != (len(paragraphs),):
            problem = f"numbers of shape {scores.shape} for {len(paragraphs)} paragraphs"
        elif not np.isfinite(scores).all():
            first = np.flatnonzero(~np.isfinite(scores))[0]
            problem = f"{scores[first]} for {paragraphs[first]!r}"
        else:
            return scores
        raise ParacapError(f"The reward {self.name} gave {problem}.", CONTRACT)

    def _failure(self, error: Exception, hint: str) -> ParacapError:
        """The fault is in the user's code, so they get its lines and none of ours."""
        frames = traceback.extract_tb(error.__traceback__)[1:]
        theirs = [frame for frame in frames if "importlib" not in frame.filename]
        story = "".join([*traceback.format_list(theirs), *traceback.format_exception_only(error)]).rstrip()
        return ParacapError(f"The reward {self.name} failed:\n{story}", hint)
