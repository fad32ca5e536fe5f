"""Finds the public names, and reads and runs their docstrings."""

import doctest
import enum
import importlib
import inspect
import re

import numpy as np

import interop
from interop import errors

NEEDS_A_GPU = "# Needs a GPU."
# Functions make their instances.
NOT_CALLED = (interop.Tensor, interop.Buffer, interop.checkpoint.Checkpoint)


def public_modules(module=interop):
    yield module
    for name in getattr(module, "__all__", ()):
        if inspect.ismodule(member := getattr(module, name)):
            yield from public_modules(member)


def members_of(cls):
    """Methods and attributes by name, each as our most basic class defines it."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("interop")]
    members = {name: member for base in ours for name, member in vars(base).items()}
    return {
        name: getattr(member, "__func__", member)
        for name, member in members.items()
        if not name.startswith("_") and name not in getattr(cls, "__members__", ())
    }


def has_own_docstring(member):
    """Otherwise it is a plain attribute, which its class's docstring describes."""
    return (
        callable(member)
        or isinstance(member, property)
        or (inspect.isgetsetdescriptor(member) and member.__doc__)
    )


def _public_names():
    for module in public_modules():
        if module is errors:
            names = [name for name, value in vars(errors).items() if inspect.isclass(value)]
        else:
            names = module.__all__
        for name in names:
            value = getattr(module, name)
            if not inspect.ismodule(value):
                yield value, f"{module.__name__}.{name}"
            if inspect.isclass(value):
                for member_name, member in members_of(value).items():
                    if has_own_docstring(member):
                        yield member, f"{module.__name__}.{name}.{member_name}"


# An object with several names, such as an inherited method, is here once.
PUBLIC = {name: value for value, name in dict(_public_names()).items()}


def docstring_of(name):
    return inspect.cleandoc(PUBLIC[name].__doc__ or "")


def names_under(heading, docstring):
    section = re.search(rf"^{heading}\n-+\n(.*?)(?=^\w+\n---|\Z)", docstring, re.M | re.S)
    entries = re.findall(r"^[^\s:][^:\n]*", section[1] if section else "", re.M)
    return [name for entry in entries for name in re.findall(r"\w+", entry)]


def parameters_of(value):
    if inspect.isclass(value):
        if issubclass(value, BaseException | enum.Enum) or value in NOT_CALLED:
            return []
    elif not callable(value):
        return []
    parameters = list(inspect.signature(value).parameters)
    is_method = not inspect.isclass(value) and parameters[:1] in (["self"], ["cls"])
    return parameters[1:] if is_method and "." in value.__qualname__ else parameters


def run_examples(name):
    docstring = docstring_of(name)
    given = {"interop": interop, "np": np, "__name__": "__main__"}
    if "torch." in docstring:  # A GPU machine may lack it.
        given["torch"] = importlib.import_module("torch")
    examples = doctest.DocTestParser().get_doctest(docstring, given, name, None, None)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    failed, attempted = runner.run(examples, out=report.append)
    assert attempted and not failed, "".join(report)
