"""The decorators that make plug-ins. docs/extending.md describes each."""

import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from pydantic import create_model

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.plugins import Kind
from fbcc.data.sources import SOURCES
from fbcc.evaluation.results import LISTS
from fbcc.experiments.glossary import MEASURES
from fbcc.methods.base import Method
from fbcc.methods.fbcc_settings import Weights
from fbcc.methods.registry import BUILT_IN
from fbcc.methods.settings import FeatureSettings, MethodSettings
from fbcc.networks.students import STUDENTS

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=type[Method])


def student(name: str) -> Callable[[F], F]:
    """For `method.student=NAME`: (channels, size, width) -> a module from (B, channels, size, size) to (B, width)."""
    return _registering("student", name, STUDENTS)


def loss(name: str) -> Callable[[F], F]:
    """A term of FBCC's teacher's loss, weighted by `method.weights.NAME`: step -> one number.

    `step.features`, `step.embeddings` and `step.probabilities` are each (2, B, ...), over the whole batch.
    """
    return _registering("loss", name, Weights.model_fields)


def dataset(name: str) -> Callable[[F], F]:
    """For `data.name=NAME`: `data.path` or None -> (images, labels), or (images, labels, is_test)."""
    return _registering("dataset", name, SOURCES)


def metric(name: str) -> Callable[[F], F]:
    """Adds `global/NAME`, `known/NAME` and so on: (truth, found) -> a fraction, where higher is better.

    The two integer arrays hold each scored image's class and its cluster.
    """
    return _registering("metric", name, [*MEASURES, *LISTS])


def method(name: str, settings: type[MethodSettings] = FeatureSettings) -> Callable[[M], M]:
    """For `method.name=NAME`: a subclass of `fbcc.Method`, and one of `fbcc.MethodSettings` for its `method.*`."""
    register = _registering("method", name, BUILT_IN)

    def decorate(own: M) -> M:
        if not (isinstance(own, type) and issubclass(own, Method) and issubclass(settings, MethodSettings)):
            raise BadInput(f"the method {name} must be an fbcc.Method, and its settings fbcc.MethodSettings")
        named = create_model(settings.__name__, __base__=settings, __module__=own.__module__, name=(str, name))
        own.Settings = named  # type: ignore[attr-defined]
        return register(own)

    return decorate


def _registering(kind: Kind, name: str, built_in: Collection[str]) -> Callable[[F], F]:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII)):
        raise BadInput(f'a {kind} needs a name of letters, digits, - and _, as in @fbcc.{kind}("mine")')
    if name in built_in:
        raise BadInput(f"fbcc has a {kind} called {name}; give the plug-in another name")

    def register(value: F) -> F:
        plugins.register(kind, name, value)
        return value

    return register
