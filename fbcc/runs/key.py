"""When two runs are the same. Resuming, shared prefixes, identical variants and stored work all ask `RunKey`."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from fbcc import storage
from fbcc.basics.errors import BadInput
from fbcc.basics.version import EARLIER_VERSION
from fbcc.config import code, versions
from fbcc.config.code import Digests
from fbcc.config.keys import Flat, describe_differences
from fbcc.config.plugins import Plugin
from fbcc.migrations import workspaces as migrations
from fbcc.runs.config import Config
from fbcc.runs.identity import IDENTITY, has_begun, read_identity

FREE = ("name", "scale.", "tracking.", "train.checkpoint_seconds", "data.path", "plugins", "tuned.")
"""The settings that cannot change a result. Data and plug-ins may move, because their content is compared instead."""

DIGESTS = "code.json"
"""The file of digests. Unlike the identity it gains entries, such as the source of a later release."""

# These are stored, and a refusal prints them.
PLUGINS = "the plug-ins' code"
WEIGHTS = "the teacher's weights file"
FINGERPRINT = "the data's fingerprint"
DRAWABLE = "the data that its seeds draw from"


@dataclass(frozen=True)
class RunKey:
    """Everything that decides a run's result: its resolved settings, its code and its data."""

    config: Config
    plugins: dict[str, str]
    """The version of each plug-in that it uses."""
    code: Digests
    """The digests of fbcc's source and of the modules that the plug-ins import."""
    weights: str | None
    """The digest of the teacher's weights file."""
    fingerprint: str | None = None
    """The fingerprint of its stream. A key without one stands for whatever lies at `data.path` now."""
    drawable: str | None = None
    """The digest of all the images that any seed can draw, if its seeds draw their own."""
    criteria: Flat = field(default_factory=dict)
    """What a search judges its trials by."""

    @classmethod
    def from_config(
        cls, config: Config, fingerprint: str | None = None, drawable: str | None = None, more: Iterable[Plugin] = ()
    ) -> Self:
        """Make a key from the code that is loaded now. A search names `more` plug-ins than its base uses."""
        used = [*config.find_plugins(), *more]
        file = config.teacher.file
        weights = versions.digest_files([file]) if file and Path(file).is_file() else None
        plugins = {str(plugin): plugin.version for plugin in used}
        return cls(config, plugins, code.compute_digests(used), weights, fingerprint, drawable)

    @property
    def settings(self) -> Flat:
        """The settings that can change its result."""
        return _drop_free(self.config.flat())

    @property
    def identity(self) -> Flat:
        """The part of the key that is stored once, when the work begins."""
        contents = {PLUGINS: self.plugins, WEIGHTS: self.weights, FINGERPRINT: self.fingerprint}
        return self.settings | self.criteria | {name: value for name, value in contents.items() if value is not None}

    @property
    def digests(self) -> Digests:
        plugins = {f"the code of the plug-in {name}": version for name, version in self.plugins.items()}
        return self.code | plugins | ({DRAWABLE: self.drawable} if self.drawable else {})

    def digest_prefix(self, tasks: int) -> str:
        """Return a digest that is equal for runs whose first `tasks` tasks are the same computation.

        Settings that have not mattered by then are left out, such as any M that is at least `tasks`.
        """
        data = self.fingerprint or str(self.config.data.path)
        prefix = [tasks, _drop_free(self.config.prefix_settings(tasks)), self.weights, data, self.digests]
        return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()

    def list_changes(self, folder: Path, *, across_seeds: bool = False) -> list[str]:
        """Say how the work that began in `folder` differs from this."""
        before, now = read_identity(folder), self.identity
        # A search's space may gain or lose a plug-in. Any other work that does so has other settings too.
        now[PLUGINS] = {name: self.plugins.get(name, version) for name, version in before.get(PLUGINS, {}).items()}
        if across_seeds:
            by_seed = ("seed", "data.draw", FINGERPRINT) if self.drawable else ("seed", "data.draw")
            now = {name: value for name, value in now.items() if name not in by_seed}
        edited = code.find_edited(_read_digests(folder), self.digests)
        return describe_differences(before, now) or [f"{piece} was edited" for piece in edited]

    def require_match(self, folder: Path) -> None:
        """Refuse a folder in which other work has begun."""
        if has_begun(folder) and (changes := self.list_changes(folder)):
            raise BadInput(
                f"{folder.name} cannot resume, because {'; '.join(changes)}. Undo that, or use another name."
            )

    def store(self, folder: Path) -> None:
        """Record the key in a folder that the caller has locked, unless other work has begun there."""
        self.require_match(folder)
        stored = _read_digests(folder) if has_begun(folder) else {}
        if not self.digests.items() <= stored.items():
            storage.write_record(folder / DIGESTS, stored | self.digests)
        if not has_begun(folder):
            storage.write_record(folder / IDENTITY, self.identity)


def read_learning_code(folder: Path) -> str | None:
    """Return the digest of the learning code that made a run, or None if it was resumed under another."""
    digests = {digest for piece, digest in _read_digests(folder).items() if piece.startswith(code.SOURCE_PREFIX)}
    result = folder / "result.json"
    if not digests or (
        result.exists() and EARLIER_VERSION in storage.read_record(result, migrations.result)["versions"]
    ):
        digests.add(EARLIER_VERSION)  # Those releases stored no digest.
    return digests.pop() if len(digests) == 1 else None


def _drop_free(settings: Flat) -> Flat:
    return {key: value for key, value in settings.items() if not key.startswith(FREE)}


def _read_digests(folder: Path) -> Digests:
    return storage.read_record(folder / DIGESTS) if (folder / DIGESTS).exists() else {}
