"""Whole-or-nothing files, locks, versioned records, and the workspace that holds them."""

# ruff: noqa: F401
from fbcc.storage.files import (
    errors_as_bad_input,
    errors_as_cannot_write,
    is_in_ray_job,
    is_job_upload,
    is_local,
    link_or_copy,
    open_atomic,
    remove_tree,
    require_persistent,
    require_writable,
    temporary_folder,
    to_path,
    write,
)
from fbcc.storage.flocks import PARTIAL_PATTERN, PARTIAL_SUFFIX, delete_if_unlocked, delete_stale_partials
from fbcc.storage.locks import LOCK_FILE, is_locked, lock, lock_for_reading, lock_for_writing
from fbcc.storage.records import FORMAT, pop_format, read_record, write_record
