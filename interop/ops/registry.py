"""Names for calls, since a torch graph can hold a string but not a Python object."""

import ast
import itertools
import os
from collections.abc import Hashable
from weakref import WeakValueDictionary

from interop.errors import ArgumentError
from interop.ops import statics
from interop.ops.calls import Call, Definition

# A name with this in it is unknown to another process, and never stands for the wrong call there.
_PROCESS = os.urandom(6).hex()
_numbers = itertools.count()
_definitions: WeakValueDictionary[str, Definition] = WeakValueDictionary()
_taken: set[str] = set()
# Nothing says when a graph has gone, so these stay.
_calls: dict[str, Call] = {}
_names: dict[tuple[Definition, Hashable], str] = {}


def _unique(name: str) -> str:
    return f"{name}#{_PROCESS}.{next(_numbers)}"


def declare(definition: Definition, qualified_name: str) -> str:
    """The first op of a name keeps it, so that a saved program finds it in another process."""
    definition.address = _unique(qualified_name) if qualified_name in _taken else qualified_name
    _taken.add(qualified_name)
    _definitions[definition.address] = definition
    return definition.address


def definition_at(address: str) -> Definition:
    if (definition := _definitions.get(address)) is None:
        raise ArgumentError(
            f"this process has no op named {address}; import the module that defines it. If two "
            "ops there have the same name, rename one: another process can find only the first"
        )
    return definition


def name_of(call: Call) -> str:
    key = call.definition, statics.key_of(call.options)
    if key not in _names:
        is_literal = not any(True for _ in statics.objects_in(call.options))
        options = repr(call.options) if is_literal else _unique("")
        name = f"{call.definition.address or _unique(call.name)} {options}"
        _calls[name], _names[key] = call, name
    return _names[key]


def call_named(name: str) -> Call:
    if name not in _calls:
        address, _, options = name.partition(" ")
        definition = definition_at(address)
        try:
            _calls[name] = Call(definition, ast.literal_eval(options))
        except (SyntaxError, ValueError):
            raise ArgumentError(
                f"{address} was traced in another process, with static arguments that cannot be "
                "saved; use finite numbers, strings, and lists, tuples and dicts of them"
            ) from None
    return _calls[name]
