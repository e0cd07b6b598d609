"""A workspace's own MLflow database: made whole or not at all, and kept true when the workspace moves."""

import sqlite3
import uuid
from contextlib import closing, suppress
from pathlib import Path

from fbcc import storage
from fbcc.basics.errors import BadInput

NAME = "mlflow.db"
LOCATIONS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}
"""MLflow stores absolute addresses in these columns, and has no call that changes them."""


def uri(file: Path) -> str:
    return "sqlite:///" + str(file).replace("%", "%25").replace("?", "%3F")


def prepare(home: Path) -> None:
    """The caller holds a lock."""
    file = home / NAME
    if not (file.exists() and file.stat().st_size):
        _create(file)
    try:
        with closing(sqlite3.connect(file, timeout=60)) as connection, connection:
            _follow_move(connection, (home / "artifacts").as_uri())
            connection.execute("select * from alembic_version")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode not in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
        raise BadInput(
            f"{file} is damaged ({error}). Move it away: a new one is made, and each run, search or study is recorded "
            "again when you repeat its command under its name"
        ) from error


def follow_move(home: Path) -> None:
    """For a command that does not open the store. After it, MLflow's own tools find a moved workspace's files too."""
    if storage.is_local(home) and (home / NAME).is_file():
        with suppress(sqlite3.Error), closing(sqlite3.connect(home / NAME)) as connection, connection:
            _follow_move(connection, (home / "artifacts").as_uri())


def _create(file: Path) -> None:
    """MLflow makes its tables one by one, and cannot go on from a half-made database."""
    from mlflow import MlflowClient

    for stale in file.parent.glob(f".{NAME}.*{storage.PARTIAL}*"):
        stale.unlink()
    partial = file.with_name(f".{NAME}.{uuid.uuid4().hex}{storage.PARTIAL}")
    try:
        client = MlflowClient(uri(partial), uri(partial))
        client.search_experiments()
        client.search_registered_models()
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _follow_move(connection: sqlite3.Connection, here: str) -> None:
    query = "select distinct artifact_location from experiments where artifact_location like 'file:%/artifacts'"
    for (before,) in connection.execute(query).fetchall():
        for table, columns in LOCATIONS.items() if before != here else ():
            for column in columns:
                connection.execute(
                    f"update {table} set {column} = ?1 || substr({column}, length(?2) + 1) "
                    f"where substr({column} || '/', 1, length(?2) + 1) = ?2 || '/'",
                    (here, before),
                )
