"""The code that stands behind a result, beyond the plug-ins' own files: fbcc's, and whatever the plug-ins import."""

import sys
from collections.abc import Iterable

from fbcc.basics import version
from fbcc.config import imports, plugins
from fbcc.config.plugins import Plugin

Digests = dict[str, str]
"""By a description of each piece of code. Each release is a piece of its own, so an upgrade is no edit."""
OWN = f"the source of fbcc {version.__version__}"
MODULE = "the module "


def digests(used: Iterable[Plugin]) -> Digests:
    own = plugins.unknown_code() if version.edited_since_import() else version.learning_digest()
    return {OWN: own} | {MODULE + name: digest for plugin in used for name, digest in plugin.imported.items()}


def edited(before: Digests, now: Digests) -> list[str]:
    return [piece for piece, digest in now.items() if before.get(piece, digest) != digest]


def differing_here(planned: Digests) -> list[str]:
    """The pieces that this process has in another version than the one that `planned` the work."""
    if OWN not in planned:
        return ["fbcc's release"]
    known = {piece: digest for piece, digest in planned.items() if not digest.startswith(plugins.UNKNOWN)}
    modules = [piece.removeprefix(MODULE) for piece in known if piece.startswith(MODULE)]
    here = {MODULE + name: imports.digest(name) for name in modules if name in sys.modules}
    return edited(known, {OWN: version.learning_digest()} | here)
