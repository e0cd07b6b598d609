"""Settings as people write them: YAML files, `key=value` words and dictionaries."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from fbcc.basics.errors import BadInput
from fbcc.config import plugins
from fbcc.config.keys import Flat, did_you_mean, flatten

MAX_FILE_BYTES = 1_000_000
Source = str | dict[str, Any]
"""The name of a shipped file, the path of the user's, or a dictionary with what a file would hold."""


class UserFile(NamedTuple):
    """A settings file of the user's, or a dictionary in its place."""

    name: str
    raw_bytes: bytes
    content: dict[str, Any]
    folder: Path
    """The folder in which the files that it names are looked for."""


class _TextLoader(yaml.SafeLoader):
    """A loader that reads every scalar but null as text. The schema then makes `1e-3` a number and `007` a name."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(problem="aliases are not allowed", problem_mark=self.peek_event().start_mark)
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_TextLoader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(?:~|null|)$"), ["~", "n", ""])


def _parse_yaml(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise BadInput(f"{source}{line}: {error.problem}") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise BadInput(f"{source} is not readable YAML: {error}") from error


def read_user_file(source: Source, shipped: Path, kind: str, beside: Path = Path()) -> UserFile | None:
    """Read the user's file that `source` names, if any. The name of a shipped file takes precedence."""
    if isinstance(source, dict):
        content = _resolve_plugins(deepcopy(source), beside)
        return UserFile(f"{kind}.yaml", to_yaml(source).encode(), content, beside)
    path = beside / Path(source).expanduser()
    if source in _list_shipped(shipped) or not path.is_file():
        return None
    content = read_file(path)
    return UserFile(path.name, path.read_bytes(), content, path.resolve().parent)


def find_shipped_file(name: str, shipped: Path, kind: str) -> Path:
    names = _list_shipped(shipped)
    if name not in names:
        raise BadInput(
            f"{name!r} is neither a file nor a {kind}.{did_you_mean(name, names)} Shipped: {', '.join(names)}"
        )
    return shipped / f"{name}.yaml"


def _list_shipped(shipped: Path) -> list[str]:
    return sorted(path.stem for path in shipped.glob("*.yaml"))


def read_file(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise BadInput(f"{path} is larger than the {MAX_FILE_BYTES:,} bytes allowed for settings")
    content = _parse_yaml(path.read_bytes(), path)
    if not isinstance(content, dict):
        raise BadInput(f"{path} must hold `key: value` lines")
    return _resolve_plugins(content, path.parent)


def _resolve_plugins(content: dict[str, Any], beside: Path) -> dict[str, Any]:
    return content | {"plugins": plugins.resolve(content["plugins"], beside)} if "plugins" in content else content


def parse_overrides(words: Iterable[str]) -> Flat:
    """Parse the `key=value` words of a command line."""
    settings = {}
    for word in words:
        key, equals, value = word.partition("=")
        if not key or not equals:
            raise BadInput(f"expected key=value, got {word!r}")
        settings[key] = _parse_yaml(value, key) if value == "null" or value.startswith(("[", "{")) else value
    return settings


def to_yaml(settings: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True)


def flatten_overrides(overrides: Mapping[str, Any] | None) -> Flat:
    """Flatten overrides that were given in Python, nested or dotted."""
    return flatten(_to_plain_types(overrides or {}))


def normalise_source(source: str | os.PathLike[str] | Mapping[str, Any]) -> Source:
    return _to_plain_types(source) if isinstance(source, Mapping) else str(source)


def _to_plain_types(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert paths, tuples and numpy's numbers to the types that YAML has."""

    def convert(value: Any) -> Any:
        if hasattr(value, "tolist"):
            return value.tolist()
        return list(value) if isinstance(value, range) else os.fspath(value)

    try:
        return json.loads(json.dumps(dict(settings), default=convert))
    except (TypeError, ValueError) as error:
        raise BadInput(f"settings must be a dictionary of numbers, text, paths and lists: {error}") from error
