"""The archive of a run, search or study: the user's files as they were given, and a file that repeats the work.

It is stored in the folder `inputs/`. Nothing here runs what is stored. That happens only when a user names it in
`plugins`.
"""

import itertools
import json
import logging
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fbcc import storage
from fbcc.basics.version import code_version
from fbcc.config import plugins
from fbcc.config.imports import SourceFile
from fbcc.config.keys import Flat
from fbcc.config.plugins import ARCHIVE_FOLDER
from fbcc.config.reading import UserFile, to_yaml
from fbcc.data.files import is_data_file, read_data_file
from fbcc.networks.pretrained import WEIGHT_FILES
from fbcc.runs.config import Config
from fbcc.storage.workspace import Workspace

if TYPE_CHECKING:
    from fbcc.tracking.store import Store

log = logging.getLogger(__name__)

REPEAT_FILE, VERSIONS_FILE, TRIALS_FILE, DATA_FOLDER = "repeat.yaml", "versions.txt", "trials.json", "data"


@dataclass
class Archive:
    files: dict[str, bytes] = field(default_factory=dict)
    """The content of each file, by its path within the folder."""
    sources: dict[str, str] = field(default_factory=dict)
    """The archived file that stands for each entry of `plugins` that is the user's own code."""
    job_uploads: set[Path] = field(default_factory=set)
    """The data and weights that came with a Ray job, and would be deleted with it. Other data stays where it is."""
    unarchived_plugins: list[str] = field(default_factory=list)
    """The plug-ins of a notebook or script, which have no file to copy."""
    copied: list[str] = field(default_factory=list)
    """The `files` that are copies of the user's own."""
    private: set[str] = field(default_factory=set)
    """The copied files that git ignores. They may hold keys, so they are never uploaded."""

    @classmethod
    def collect(cls, settings_files: Iterable[UserFile], configs: Sequence[Config]) -> "Archive":
        archive = cls({VERSIONS_FILE: list_versions().encode()})
        for source in dict.fromkeys(source for config in configs for source in config.plugins):
            if code := plugins.get_source_files(source):
                archive.sources[source] = archive._add(code)
        for file in settings_files:
            archive._add({file.name: SourceFile(file.raw_bytes, file.folder / file.name)})
        paths = {Path(path) for config in configs for path in [*config.data.paths, config.teacher.file] if path}
        for table in filter(is_data_file, list(filter(storage.is_job_upload, paths))):
            listed = read_data_file(table).inputs
            paths.update(file.absolute() for file in (listed if isinstance(listed, list) else ()))
        archive.job_uploads = set(filter(storage.is_job_upload, paths))
        used = [*(plugin for config in configs for plugin in config.find_plugins()), *plugins.list_by_kind("metric")]
        archive.unarchived_plugins = sorted({str(plugin) for plugin in used if not plugin.digest})
        return archive

    def _add(self, files: Mapping[str, SourceFile]) -> str:
        """Add files that belong together, in a numbered folder if a name is taken. Return the first one's path."""
        for folder in itertools.chain([""], (f"{number}/" for number in itertools.count(2))):
            placed = {folder + name: file.content for name, file in files.items()}
            is_free = all(self.files.get(name, content) == content for name, content in placed.items())
            if is_free and not placed.keys() & {REPEAT_FILE, TRIALS_FILE}:
                break
        self.files |= placed
        for name, (_, origin) in zip(placed, files.values(), strict=True):
            if origin and origin.is_file():
                self.copied.append(name)
                if _is_ignored_by_git(origin):
                    self.private.add(name)
        return next(iter(placed))

    def relocate(self, settings: Flat, folder: Path) -> Flat:
        """Make `settings` name the copies in the result's `folder`, and every other file by its absolute path."""

        def relocate_file(path: str) -> str:
            absolute = Path(path).expanduser().absolute()
            return str(_to_archived_path(absolute, folder) if absolute in self.job_uploads else absolute)

        def relocate_plugin(source: str) -> str:
            return str(folder / ARCHIVE_FOLDER / self.sources[source]) if source in self.sources else source

        changes: Flat = {}
        if sources := plugins.resolve(settings.get("plugins")):
            changes["plugins"] = list(map(relocate_plugin, sources))
        if path := settings.get("data.path"):
            changes["data.path"] = list(map(relocate_file, path)) if isinstance(path, list) else relocate_file(path)
        if str(settings.get("teacher.pretrained")).endswith(WEIGHT_FILES):
            changes["teacher.pretrained"] = relocate_file(settings["teacher.pretrained"])
        return settings | changes

    def make_repeat_command(self, verb: str, sources: list[str]) -> str:
        """Return the command that repeats the work, typed in the result's folder or beside any copy of `inputs/`."""
        copies = self.relocate({"plugins": list(dict.fromkeys(sources))}, Path())["plugins"]
        return shlex.join(["fbcc", verb, f"{ARCHIVE_FOLDER}/{REPEAT_FILE}", *format_plugins_override(copies)])

    def to_repeat_settings(self, settings: Flat) -> Flat:
        """Return `settings` as the repeat file has them. They lack the plug-ins, which its command names."""
        return {key: value for key, value in self.relocate(settings, Path()).items() if key not in ("name", "plugins")}

    def add_repeat_file(self, content: Mapping[str, Any], command: str) -> None:
        comment = f"# In the folder that holds {ARCHIVE_FOLDER}/: {command}"
        self.files[REPEAT_FILE] = f"{comment}\n{to_yaml(content)}".encode()

    def announce(self) -> None:
        """Tell the user which of their files are kept, before any is uploaded."""
        if shared := [name for name in dict.fromkeys(self.copied) if name not in self.private]:
            log.info("Keeping copies of these files with the results, and in any MLflow: %s", ", ".join(shared))
        if self.private:
            log.info("Git ignores these files, so they are not uploaded: %s", ", ".join(sorted(self.private)))

    @property
    def public_files(self) -> dict[str, bytes]:
        return {name: content for name, content in self.files.items() if name not in self.private}

    def save(self, folder: Path) -> None:
        for name, content in (self.files if storage.is_local(folder) else self.public_files).items():
            storage.write(folder / ARCHIVE_FOLDER / name, content)
        for path in self.job_uploads:
            for file in filter(Path.is_file, [path, *path.rglob("*")]):
                if not _to_archived_path(file, folder).exists():
                    storage.write(_to_archived_path(file, folder), file.read_bytes())

    def log_to_mlflow(self, store: "Store", run_id: str) -> None:
        """Upload the archive without the data, because others may read the tracking server."""
        from fbcc.tracking.store import tolerate_outage

        with tolerate_outage("record the inputs"):
            store.log_files(
                run_id, {f"{ARCHIVE_FOLDER}/{name}": content for name, content in self.public_files.items()}
            )


def format_plugins_override(sources: list[str]) -> list[str]:
    """Return the `plugins=[...]` word of a command, or no word if there are no plug-ins."""
    quoted = [
        source if re.fullmatch(r"[\w./-]+", source) else json.dumps(source, ensure_ascii=False) for source in sources
    ]
    return [f"plugins=[{','.join(quoted)}]"] if sources else []


def download_if_remote(folder: Path, workspace: Workspace) -> Path:
    """Return a local folder that holds the archive of the result in `folder`, which may be in S3."""
    if storage.is_local(folder):
        return folder
    copy = workspace.cache / "downloaded" / folder.name
    for file in (folder / ARCHIVE_FOLDER).rglob("*"):
        if file.is_file():
            storage.write(copy / str(file).removeprefix(f"{folder}/"), file.read_bytes())
    return copy


def rebase_paths(settings: Flat, old_folder: str | None, new_folder: Path) -> Flat:
    """Make `settings` that name files in a result's archive follow that result from `old_folder` to `new_folder`."""

    def rebase(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(rebase, value))
        is_archived = isinstance(value, str) and value.startswith(f"{old_folder}/{ARCHIVE_FOLDER}/")
        return str(new_folder / value.removeprefix(f"{old_folder}/")) if is_archived else value

    return {key: rebase(value) for key, value in settings.items()}


def _is_ignored_by_git(file: Path) -> bool:
    if not (git := shutil.which("git")):
        return False
    command = [git, "check-ignore", "--quiet", "--", f"./{file.name}"]
    return subprocess.run(command, cwd=file.parent, capture_output=True, check=False).returncode == 0


def _to_archived_path(upload: Path, folder: Path) -> Path:
    return folder / ARCHIVE_FOLDER / DATA_FOLDER / str(upload.relative_to(Path.cwd()))


@cache
def list_versions() -> str:
    """Pin every package, for `pip install --constraint`. fbcc is only a comment: an index could hold someone else's."""
    packages = (package.metadata for package in metadata.distributions())  # Each access would parse it again.
    installed = {package["Name"]: package["Version"] for package in packages if package["Name"] != "fbcc"}
    pins = [f"{name}=={version.partition('+')[0]}" for name, version in sorted(installed.items())]
    return "\n".join([f"# fbcc {code_version()}, on Python {platform.python_version()}", *pins, ""])
