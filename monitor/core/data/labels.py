"""Labels as numbers: the value itself, or the position of a class."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from monitor.core.data.values import Column, as_numbers, distinct, is_missing, spelling_key
from monitor.core.errors import InputError, listed

# Stored in place of a label that was set aside, so that its window knows that it is missing one.
UNUSABLE = "(unusable)"


def _key(label: object) -> str | float:
    key = spelling_key(label)
    return key.casefold() if isinstance(key, str) else key


@dataclass(frozen=True)
class Labels:
    """`classes` is None for regression. Of two classes the second is the positive one.

    A negative class of None stands for every other value, until one has been seen.
    """

    classes: tuple[str | None, ...] | None

    @cached_property
    def _codes(self) -> dict[str | float, int]:
        named = [(name, code) for code, name in enumerate(self.classes or ()) if name is not None]
        keys = {_key(name): code for name, code in named}
        # Two classes in words may be 0 and 1 elsewhere, as in the data that the model was trained on.
        in_words = len(self.classes or ()) == 2 and all(isinstance(key, str) for key in keys)
        as_digits: dict[str | float, int] = {0: 0, 1: 1} if in_words else {}
        return as_digits | keys | dict(named) | {UNUSABLE: -1}

    def encode(self, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """Numbers, NaN where there is no usable label, and flags for values that are no label."""
        if self.classes is None:
            numbers, other = as_numbers(column)
            return np.where(np.isinf(numbers), np.nan, numbers), other | np.isinf(numbers)
        texts, positions = distinct(column)
        codes = np.array([*map(self._code, texts), np.nan])[positions]
        return np.where(codes < 0, np.nan, codes), codes < 0

    def _code(self, text: str) -> float:
        code = self._codes.get(text, self._codes.get(_key(text)))
        if code is not None:
            return code
        if is_missing(text):
            return np.nan
        return 0 if None in (self.classes or ()) else -1

    def name(self, label: float) -> str | float | None:
        """An encoded label as people know it."""
        return label if self.classes is None or np.isnan(label) else self.classes[int(label)]

    def refusal(self, column: Column, where: str) -> InputError:
        seen = listed(sorted(text for text in distinct(column)[0] if not is_missing(text)))
        if self.classes is None:
            return InputError(f"{where}: labels must be finite numbers, but these hold {seen}.")
        cure = "positive_label" if len(self.classes) == 2 else "classes, in the model's order"
        return InputError(
            f"{where}: the labels hold {seen}, but the model's classes are "
            f"{listed(self.classes)}. Set {cure}."
        )


def binary_labels(classes: tuple[Any, ...] | None, positive: Any, seen: list[str]) -> Labels:
    """The two classes, from what the model knows, what the user stated and labels `seen`."""
    names = [str(name) for name in classes or (0, 1)]
    if positive is None:
        return Labels(tuple(names))
    seen = [text for text in seen if not is_missing(text)]
    # A model trained on 0 and 1 says nothing about labels that are logged as words.
    words = [_key(name) for name in names] == [0, 1] and _key(positive) not in (0, 1)
    choices = [text for text in seen if _key(text) not in (0, 1)] if words else names
    others = [name for name in choices if _key(name) != _key(positive)]
    kinds = len(set(map(_key, others)))
    if kinds > 1 and len(others) == len(choices):
        raise InputError(f'positive_label is "{positive}", but the labels are {listed(choices)}.')
    return Labels((others[0] if kinds == 1 else None, str(positive)))


def is_flipped(classes: tuple[Any, ...] | None, labels: Labels) -> bool:
    """Whether the stated positive class is the one that the model counts as negative."""
    names = labels.classes or ()
    return len(names) == 2 and _key(names[1]) == _key((classes or (0, 1))[0])
