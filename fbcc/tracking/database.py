"""A workspace's own MLflow database: made whole or not at all, and kept true when the workspace moves."""

import logging
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mlflow import MlflowClient

from fbcc import storage
from fbcc.basics.errors import BadInput

log = logging.getLogger(__name__)

FILE_NAME = "mlflow.db"
ADDRESS_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]
"""The tables and columns in which MLflow stores absolute addresses. It has no call that changes them."""
DAMAGE_CODES = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def to_uri(file: Path) -> str:
    return "sqlite:///" + str(file).replace("%", "%25").replace("?", "%3F")


def exists(folder: Path) -> bool:
    file = folder / FILE_NAME
    return file.exists() and file.stat().st_size > 0


def prepare(folder: Path) -> None:
    """Make the database ready for writing: create it, or follow a move of the workspace. The caller holds a lock."""
    if not exists(folder):
        _create(folder / FILE_NAME)
    with _connect(folder / FILE_NAME) as connection:
        if _follow_move(connection, folder):
            log.info("This workspace was moved or copied. Its MLflow records now point to the files in %s", folder)


def copy(folder: Path, target: Path) -> None:
    """Copy the database without changing it. The copy points to the files in `folder`, even after a move."""
    with _connect(folder / FILE_NAME) as original, closing(sqlite3.connect(target)) as duplicate:
        original.backup(duplicate)
        _follow_move(duplicate, folder)


@contextmanager
def _connect(file: Path) -> Iterator[sqlite3.Connection]:
    """Connect to a database that MLflow finished making. Damage is reported as bad input."""
    try:
        with closing(sqlite3.connect(file, timeout=60)) as connection:
            connection.execute("select * from alembic_version").fetchall()
            yield connection
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in DAMAGE_CODES:
            raise
        raise BadInput(
            f"{file} is damaged ({error}). Move it away: a new one is made, and each run, search or study is recorded "
            "again when you repeat its command under its name"
        ) from error


def _create(file: Path) -> None:
    """Build the database under another name first. MLflow cannot go on from one that it left half made."""
    for stale in file.parent.glob(f".{FILE_NAME}.*{storage.PARTIAL_SUFFIX}*"):
        stale.unlink()
    partial = file.with_name(f".{FILE_NAME}.{uuid.uuid4().hex}{storage.PARTIAL_SUFFIX}")
    try:
        client = MlflowClient(to_uri(partial), to_uri(partial))
        client.search_experiments()
        client.search_registered_models()
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _follow_move(connection: sqlite3.Connection, folder: Path) -> bool:
    """Point every address in an earlier place of the workspace to `folder`. Returns whether there was any."""
    current = (folder / "artifacts").as_uri()
    query = "select distinct artifact_location from experiments where artifact_location like 'file:%/artifacts'"
    old_addresses = [address for (address,) in connection.execute(query) if address != current]
    with connection:
        for address in old_addresses:
            for table, column in ADDRESS_COLUMNS:
                connection.execute(
                    f"update {table} set {column} = ?1 || substr({column}, length(?2) + 1) "
                    f"where substr({column} || '/', 1, length(?2) + 1) = ?2 || '/'",
                    (current, address),
                )
    return bool(old_addresses)
