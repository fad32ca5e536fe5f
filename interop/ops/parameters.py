"""Which keywords a user's function takes."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any


class Parameters:
    """The parameters of a function that can be passed by name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        try:
            found = list(_signature(function).parameters.values())
        except ValueError:  # A function written in C may have no signature.
            found = [inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)]
        only = [each for each in found if each.kind is each.KEYWORD_ONLY]
        either = [each for each in found if each.kind is each.POSITIONAL_OR_KEYWORD]
        self.names = {each.name for each in only + either}
        self.takes_any = any(each.kind is each.VAR_KEYWORD for each in found)
        self.required = {each.name for each in only if each.default is each.empty}
        self.defaults = {each.name: each.default for each in only if each.default is not each.empty}

    def taken_from(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        """The options that the function takes."""
        if self.takes_any or not options:
            return options
        return {name: value for name, value in options.items() if name in self.names}


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # Evaluating annotations would fail on a name that is imported only for type checkers.
        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
