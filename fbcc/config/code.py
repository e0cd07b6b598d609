"""Digests of the code behind a result, apart from the plug-ins' files: fbcc's source, and what the plug-ins import."""

import sys
from collections.abc import Iterable

from fbcc.basics import version
from fbcc.config import imports, plugins
from fbcc.config.plugins import Plugin

Digests = dict[str, str]
"""A digest for each piece of code, by its description. Each release is another piece, so an upgrade is no edit."""
OWN = f"the source of fbcc {version.__version__}"
MODULE = "the module "


def digests(used_plugins: Iterable[Plugin]) -> Digests:
    fbcc_digest = plugins.unknown_code() if version.edited_since_import() else version.learning_digest()
    modules = {MODULE + name: digest for plugin in used_plugins for name, digest in plugin.imported.items()}
    return {OWN: fbcc_digest} | modules


def edited(before: Digests, now: Digests) -> list[str]:
    """Return the pieces of code that both mappings hold, with different digests."""
    return [piece for piece, digest in now.items() if before.get(piece, digest) != digest]


def differing_here(planned: Digests) -> list[str]:
    """Return the pieces of code in which this process differs from the one that `planned` the work."""
    if OWN not in planned:
        return ["fbcc's release"]
    known = {piece: digest for piece, digest in planned.items() if not digest.startswith(plugins.UNKNOWN)}
    modules = [piece.removeprefix(MODULE) for piece in known if piece.startswith(MODULE)]
    local = {MODULE + name: imports.digest(name) for name in modules if name in sys.modules}
    return edited(known, {OWN: version.learning_digest()} | local)
