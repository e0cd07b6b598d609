"""The decorators that make plug-ins. docs/extending.md describes each."""

import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from pydantic import create_model

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.plugins import Kind
from fbcc.data.datasets import DATASETS
from fbcc.evaluation.results import LIST_ENTRIES
from fbcc.experiments.glossary import MEASURES
from fbcc.methods.base import Method
from fbcc.methods.fbcc import FBCC
from fbcc.methods.fbcc_settings import FBCCSettings, Weights
from fbcc.methods.registry import BUILT_IN_METHODS, find_base_methods
from fbcc.methods.settings import MethodSettings, PluginSettings
from fbcc.networks.students import STUDENTS

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=type[Method])

PROMISES = ("prefix_settings", "has_fixed_step")
"""What a settings class says about its own method's code. Other code may break it, so no subclass inherits it."""


def student(name: str) -> Callable[[F], F]:
    """Register a student for `method.student=NAME`.

    The function takes (channels, size, width), and returns a module from (B, channels, size, size) to (B, width).
    """
    return _make_decorator("student", name, STUDENTS)


def loss(name: str) -> Callable[[F], F]:
    """Register a term of FBCC's teacher's loss, weighted by `method.weights.NAME`.

    The function takes a step, and returns one number.
    `step.features`, `step.embeddings` and `step.probabilities` are each (2, B, ...), over the whole batch.
    """
    return _make_decorator("loss", name, Weights.model_fields)


def dataset(name: str) -> Callable[[F], F]:
    """Register a data set for `data.name=NAME`.

    The function takes `data.path` or None, and returns (inputs, labels) or (inputs, labels, is_test). The inputs are
    images or rows of features, and the labels may be None.
    """
    return _make_decorator("dataset", name, DATASETS)


def metric(name: str) -> Callable[[F], F]:
    """Register a metric, which adds the scores `global/NAME`, `known/NAME` and so on.

    The function takes two integer arrays, of each scored image's class and its cluster. It returns a fraction, where
    higher is better.
    """
    return _make_decorator("metric", name, [*MEASURES, *LIST_ENTRIES])


def method(name: str, settings: type[MethodSettings] | None = None) -> Callable[[M], M]:
    """Register a subclass of `fbcc.Method` or `fbcc.FBCC` for `method.name=NAME`, with its `method.*` settings.

    Without `settings` it has those of the method that it extends.
    """
    register = _make_decorator("method", name, BUILT_IN_METHODS)

    def decorate(method_class: M) -> M:
        if not (isinstance(method_class, type) and issubclass(method_class, Method)):
            raise BadInput(f"the method {name} must be an fbcc.Method")
        bases = find_base_methods(method_class)
        nearest = list(bases.values())[-1] if bases else None
        own = settings or nearest or PluginSettings
        required = FBCCSettings if issubclass(method_class, FBCC) else MethodSettings
        if not issubclass(own, required):
            raise BadInput(f"the settings of the method {name} must be fbcc.{required.__name__}")
        named = create_model(own.__name__, __base__=own, __module__=method_class.__module__, name=(str, name))
        declared = vars(settings) if settings and not settings.__module__.startswith("fbcc.") else {}
        attributes = {promise: getattr(MethodSettings, promise) for promise in PROMISES if promise not in declared}
        attributes["inherited"] = {base: _list_unchanged_fields(own, section) for base, section in bases.items()}
        for attribute, value in attributes.items():
            setattr(named, attribute, value)
        method_class.Settings = named  # type: ignore[attr-defined]
        return register(method_class)

    return decorate


def _list_unchanged_fields(own: type[MethodSettings], base: type[MethodSettings]) -> frozenset[str]:
    """List the base's settings that a subclass has too. One to which it gives another default is its own."""
    shared = own.model_fields.keys() & base.model_fields.keys() - {"name"}
    return frozenset(name for name in shared if own.model_fields[name].default == base.model_fields[name].default)


def _make_decorator(kind: Kind, name: str, built_in: Collection[str]) -> Callable[[F], F]:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII)):
        raise BadInput(f'a {kind} needs a name of letters, digits, - and _, as in @fbcc.{kind}("mine")')
    if name in built_in:
        raise BadInput(f"fbcc has a {kind} called {name}; give the plug-in another name")

    def register(value: F) -> F:
        plugins.register(kind, name, value)
        return value

    return register
