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
from fbcc.methods.fbcc_settings import Weights
from fbcc.methods.registry import BUILT_IN_METHODS
from fbcc.methods.settings import FeatureSettings, MethodSettings
from fbcc.networks.students import STUDENTS

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=type[Method])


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

    The function takes `data.path` or None, and returns (images, labels) or (images, labels, is_test).
    """
    return _make_decorator("dataset", name, DATASETS)


def metric(name: str) -> Callable[[F], F]:
    """Register a metric, which adds the scores `global/NAME`, `known/NAME` and so on.

    The function takes two integer arrays, of each scored image's class and its cluster. It returns a fraction, where
    higher is better.
    """
    return _make_decorator("metric", name, [*MEASURES, *LIST_ENTRIES])


def method(name: str, settings: type[MethodSettings] = FeatureSettings) -> Callable[[M], M]:
    """Register a subclass of `fbcc.Method` for `method.name=NAME`, with `settings` as its `method.*` settings."""
    register = _make_decorator("method", name, BUILT_IN_METHODS)

    def decorate(method_class: M) -> M:
        is_method = isinstance(method_class, type) and issubclass(method_class, Method)
        if not (is_method and issubclass(settings, MethodSettings)):
            raise BadInput(f"the method {name} must be an fbcc.Method, and its settings fbcc.MethodSettings")
        named_settings = create_model(
            settings.__name__, __base__=settings, __module__=method_class.__module__, name=(str, name)
        )
        method_class.Settings = named_settings  # type: ignore[attr-defined]
        return register(method_class)

    return decorate


def _make_decorator(kind: Kind, name: str, built_in: Collection[str]) -> Callable[[F], F]:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII)):
        raise BadInput(f'a {kind} needs a name of letters, digits, - and _, as in @fbcc.{kind}("mine")')
    if name in built_in:
        raise BadInput(f"fbcc has a {kind} called {name}; give the plug-in another name")

    def register(value: F) -> F:
        plugins.register(kind, name, value)
        return value

    return register
