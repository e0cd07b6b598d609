"""The folder `inputs/` of a run, search or study: the user's files as they were given, and a file that repeats it.

Nothing here runs what is stored. That happens only when a user names it in `plugins`.
"""

import itertools
import json
import platform
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fbcc import storage
from fbcc.basics.version import code_version
from fbcc.config import plugins
from fbcc.config.keys import Flat
from fbcc.config.plugins import INPUTS
from fbcc.config.reading import OwnFile, to_yaml
from fbcc.networks.pretrained import WEIGHT_FILES
from fbcc.runs.config import Config
from fbcc.storage.workspace import Workspace

if TYPE_CHECKING:
    from fbcc.tracking.store import Store

REPEAT, VERSIONS, TRIALS, DATA = "repeat.yaml", "versions.txt", "trials.json", "data"


@dataclass
class Inputs:
    files: dict[str, bytes] = field(default_factory=dict)
    """By their paths within the folder."""
    sources: dict[str, str] = field(default_factory=dict)
    """For each entry of `plugins` that is the user's own code, the file here that takes its place."""
    passing_data: set[Path] = field(default_factory=set)
    """Data and weights that came with a Ray job, and would go with it. Any other data stays where it is."""
    unkept: list[str] = field(default_factory=list)
    """The plug-ins of a notebook or script, which have no file to copy."""

    @classmethod
    def of(cls, settings_files: Iterable[OwnFile], configs: Sequence[Config]) -> "Inputs":
        inputs = cls({VERSIONS: _versions().encode()})
        for source in dict.fromkeys(source for config in configs for source in config.plugins):
            if code := plugins.code_of(source):
                inputs.sources[source] = inputs._add(code)
        for file in settings_files:
            inputs._add({file.name: file.given})
        named = {Path(path) for config in configs for path in [*config.data.paths, config.teacher.file] if path}
        inputs.passing_data = set(filter(storage.goes_with_the_job, named))
        used = [*(plugin for config in configs for plugin in config.find_plugins()), *plugins.of_kind("metric")]
        inputs.unkept = sorted({str(plugin) for plugin in used if not plugin.digest})
        return inputs

    def _add(self, files: Mapping[str, bytes]) -> str:
        """Put these together, in a numbered folder if a name is taken. Returns the first one's path."""
        for folder in itertools.chain([""], (f"{number}/" for number in itertools.count(2))):
            placed = {folder + name: content for name, content in files.items()}
            is_free = all(self.files.get(name, content) == content for name, content in placed.items())
            if is_free and not placed.keys() & {REPEAT, TRIALS}:
                break
        self.files |= placed
        return next(iter(placed))

    def relocated(self, settings: Flat, home: Path) -> Flat:
        """`settings`, naming the copies in the result's folder `home`, and every other file by its whole path."""

        def lasting(path: str) -> str:
            whole = Path(path).expanduser().absolute()
            return str(_copy_of(whole, home) if whole in self.passing_data else whole)

        changes: Flat = {}
        if sources := plugins.resolve(settings.get("plugins")):
            changes["plugins"] = [str(home / INPUTS / self.sources[s]) if s in self.sources else s for s in sources]
        if path := settings.get("data.path"):
            changes["data.path"] = list(map(lasting, path)) if isinstance(path, list) else lasting(path)
        if str(settings.get("teacher.pretrained")).endswith(WEIGHT_FILES):
            changes["teacher.pretrained"] = lasting(settings["teacher.pretrained"])
        return settings | changes

    def command(self, verb: str, sources: list[str]) -> str:
        """To type in the result's folder, or beside any copy of `inputs`."""
        named = self.relocated({"plugins": list(dict.fromkeys(sources))}, Path())["plugins"]
        return shlex.join(["fbcc", verb, f"{INPUTS}/{REPEAT}", *naming_plugins(named)])

    def repeating(self, settings: Flat) -> Flat:
        """`settings` as the file that repeats them has them. Its command names the plug-ins."""
        return {key: value for key, value in self.relocated(settings, Path()).items() if key not in ("name", "plugins")}

    def set_repeat(self, content: Mapping[str, Any], command: str) -> None:
        self.files[REPEAT] = f"# In the folder that holds {INPUTS}/: {command}\n{to_yaml(content)}".encode()

    def save(self, home: Path) -> None:
        for name, content in self.files.items():
            storage.write(home / INPUTS / name, content)
        for path in self.passing_data:
            for file in filter(Path.is_file, [path, *path.rglob("*")]):
                if not _copy_of(file, home).exists():
                    storage.write(_copy_of(file, home), file.read_bytes())

    def track(self, store: "Store", run_id: str) -> None:
        """Without the data, because others may read the tracking server."""
        from fbcc.tracking.store import tolerating_outage

        with tolerating_outage("record the inputs"):
            store.log_files(run_id, {f"{INPUTS}/{name}": content for name, content in self.files.items()})


def naming_plugins(sources: list[str]) -> list[str]:
    """The word for a command, if there are any."""
    quoted = [
        source if re.fullmatch(r"[\w./-]+", source) else json.dumps(source, ensure_ascii=False) for source in sources
    ]
    return [f"plugins=[{','.join(quoted)}]"] if sources else []


def on_this_machine(home: Path, workspace: Workspace) -> Path:
    """A local folder that holds the `inputs` of the result at `home`, which may be in S3."""
    if storage.is_local(home):
        return home
    copy = workspace.cache / "downloaded" / home.name
    for file in (home / INPUTS).rglob("*"):
        if file.is_file():
            storage.write(copy / str(file).removeprefix(f"{home}/"), file.read_bytes())
    return copy


def moved(settings: Flat, was: str | None, now: Path) -> Flat:
    """`settings` that name the inputs of a result, whose folder `was` elsewhere."""

    def now_at(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(now_at, value))
        is_input = isinstance(value, str) and value.startswith(f"{was}/{INPUTS}/")
        return str(now / value.removeprefix(f"{was}/")) if is_input else value

    return {key: now_at(value) for key, value in settings.items()}


def _copy_of(passing: Path, home: Path) -> Path:
    return home / INPUTS / DATA / str(passing.relative_to(Path.cwd()))


def _versions() -> str:
    """For `pip install --constraint`. fbcc is only a comment, because an index could answer with someone else's."""
    installed = {package.name: package.version for package in metadata.distributions() if package.name != "fbcc"}
    pins = [f"{name}=={version.partition('+')[0]}" for name, version in sorted(installed.items())]
    return "\n".join([f"# fbcc {code_version()}, on Python {platform.python_version()}", *pins, ""])
