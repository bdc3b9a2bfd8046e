"""A store that a release has filled. Tests open copies, so the original is never upgraded."""

import itertools
import shutil
import sqlite3
from contextlib import closing

import psycopg

from tests.project.release.programs import fill_store


class ReleasedStore:
    """It is kept in SQLite, unless a Postgres is given."""

    def __init__(self, release, folder, postgres=None):
        self.folder, self._postgres, self._copies = folder, postgres, itertools.count()
        self._db = postgres.new_database() if postgres else folder / "released.db"
        printed = release.run(fill_store, self._db, folder)
        self.secrets, self.unreported = printed["secrets"], printed["unreported"]
        self.listed = printed["listed"]
        # A release writes to this table only as it recovers from a fault.
        with self._connect() as connection:
            connection.execute("insert into probes (id, ballast) values (0, 'ballast')")

    def copy(self):
        """Returns the path or URL of a new copy."""
        suffix = f"_copy_{next(self._copies)}"
        if not self._postgres:
            return shutil.copy(self._db, self.folder / f"released{suffix}.db")
        name = self._db.rpartition("/")[2]
        with psycopg.connect(self._postgres.url(), autocommit=True) as connection:
            connection.execute(f"create database {name}{suffix} template {name}")
        return self._postgres.url(name + suffix)

    def row_counts(self):
        tables = "select name from sqlite_master where type = 'table'"
        if self._postgres:
            tables = "select relid::regclass::text from pg_stat_user_tables"
        with self._connect() as connection:
            return {
                table: connection.execute(f"select count(*) from {table}").fetchone()[0]
                for (table,) in connection.execute(tables).fetchall()
            }

    def _connect(self):
        if self._postgres:
            return psycopg.connect(self._db, autocommit=True)
        return closing(sqlite3.connect(self._db, isolation_level=None))
