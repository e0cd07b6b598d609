"""Digests of the code behind a result, apart from the plug-ins' files: fbcc's source, and what the plug-ins import."""

import sys
from collections.abc import Iterable

from fbcc.basics import version
from fbcc.config import imports, plugins
from fbcc.config.plugins import Plugin

Digests = dict[str, str]
"""A digest for each piece of code, by its description. Each release is another piece, so an upgrade is no edit."""
SOURCE_PREFIX, MODULE_PREFIX = "the source of fbcc ", "the module "
FBCC_SOURCE = SOURCE_PREFIX + version.__version__


def compute_digests(used_plugins: Iterable[Plugin]) -> Digests:
    fbcc_digest = plugins.get_unknown_digest() if version.is_edited_since_import() else version.learning_digest()
    modules = {MODULE_PREFIX + name: digest for plugin in used_plugins for name, digest in plugin.imported.items()}
    return {FBCC_SOURCE: fbcc_digest} | modules


def find_edited(before: Digests, now: Digests) -> list[str]:
    """Return the pieces of code that both mappings hold, with different digests."""
    return [piece for piece, digest in now.items() if before.get(piece, digest) != digest]


def find_mismatches(planned: Digests) -> list[str]:
    """Return the pieces of code in which this process differs from the one that `planned` the work."""
    if FBCC_SOURCE not in planned:
        return ["fbcc's release"]
    known = {piece: digest for piece, digest in planned.items() if not digest.startswith(plugins.UNKNOWN_PREFIX)}
    modules = [piece.removeprefix(MODULE_PREFIX) for piece in known if piece.startswith(MODULE_PREFIX)]
    local = {MODULE_PREFIX + name: imports.digest_module(name) for name in modules if name in sys.modules}
    return find_edited(known, {FBCC_SOURCE: version.learning_digest()} | local)
