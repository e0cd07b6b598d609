"""Whole-or-nothing files, locks, versioned records, and the workspace that holds them."""

from fbcc.storage.files import (
    goes_with_the_job,
    in_ray_job,
    is_local,
    link_or_copy,
    location,
    naming,
    refusing_errors,
    remove_tree,
    replacing,
    require_lasting,
    require_writable,
    scratch,
    write,
)
from fbcc.storage.flocks import PARTIAL, PARTIALS, delete_unclaimed, sweep
from fbcc.storage.locks import LOCK, exclusive, is_held, lock, reading
from fbcc.storage.records import FORMAT, read_record, take_version, write_record

__all__ = [
    "FORMAT",
    "LOCK",
    "PARTIAL",
    "PARTIALS",
    "delete_unclaimed",
    "exclusive",
    "goes_with_the_job",
    "in_ray_job",
    "is_held",
    "is_local",
    "link_or_copy",
    "location",
    "lock",
    "naming",
    "read_record",
    "reading",
    "refusing_errors",
    "remove_tree",
    "replacing",
    "require_lasting",
    "require_writable",
    "scratch",
    "sweep",
    "take_version",
    "write",
    "write_record",
]
