import sqlite3
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from flowvax.storage.database import Database, StateError, get_counter, increment_counter
from flowvax.storage.lock import SensorLock, is_sensor_running


def read_counter(database):
    with database.read_transaction() as connection:
        return get_counter(connection, "test")


def increment_test_counter(database):
    with database.write_transaction() as connection:
        increment_counter(connection, "test")


def test_state_files_are_private(tmp_path):
    directory = tmp_path / "state"
    with SensorLock(directory), Database.open(directory, create=True) as database:
        read_counter(database)
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()}
    assert modes == dict.fromkeys(
        ["sensor.lock", "state.db", "state.db-wal", "state.db-shm"], 0o600
    )
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700


def test_missing_directory_is_refused_and_not_created(tmp_path):
    with pytest.raises(StateError, match="not a state directory"):
        Database.open(tmp_path / "missing")
    assert not (tmp_path / "missing").exists()


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 99", "schema version 99"),
        ("PRAGMA application_id = 0", "another program's database"),
    ],
)
def test_newer_or_foreign_database_is_refused_unchanged(tmp_path, statement, message):
    Database.open(tmp_path, create=True).close()
    with closing(sqlite3.connect(tmp_path / "state.db")) as connection:
        connection.execute(statement)
    content = (tmp_path / "state.db").read_bytes()
    with pytest.raises(StateError, match=message):
        Database.open(tmp_path, create=True)
    assert (tmp_path / "state.db").read_bytes() == content


@pytest.mark.parametrize("damage", [lambda data: data[:5_000], lambda data: b"x" * len(data)])
def test_damaged_database_is_refused(tmp_path, damage):
    Database.open(tmp_path, create=True).close()
    path = tmp_path / "state.db"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(StateError, match=r"state\.db is damaged"):
        Database.open(tmp_path)


def test_full_disk_names_the_file_and_rolls_back(tmp_path):
    commits = []
    with Database.open(tmp_path, create=True) as database:
        with (
            pytest.raises(StateError, match=r"state\.db cannot be written, because the disk"),
            database.write_transaction() as connection,
        ):
            increment_counter(connection, "test")
            database.call_after_commit(lambda: commits.append(1))
            connection.execute("PRAGMA max_page_count = 100")
            connection.execute("INSERT INTO checkpoints VALUES ('large', zeroblob(1e7))")
        assert read_counter(database) == 0
    assert commits == []


def test_nested_transaction_commits_with_the_outer_one(tmp_path):
    with Database.open(tmp_path, create=True) as writer, Database.open(tmp_path) as reader:
        with writer.write_transaction():
            with writer.write_transaction() as connection:
                increment_counter(connection, "test")
            assert read_counter(reader) == 0
        assert read_counter(reader) == 1


def test_concurrent_writers_lose_no_update(tmp_path):
    with Database.open(tmp_path, create=True) as first, Database.open(tmp_path) as second:
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(increment_test_counter, [first, second] * 20))
        assert read_counter(first) == 40


def test_simultaneous_first_opens_all_succeed(tmp_path):
    def open_and_increment(directory):
        with Database.open(directory, create=True) as database:
            increment_test_counter(database)

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(open_and_increment, [tmp_path] * 4))
    with Database.open(tmp_path) as database:
        assert read_counter(database) == 4


def test_busy_timeout_names_the_cause(tmp_path):
    with (
        Database.open(tmp_path, create=True) as first,
        Database.open(tmp_path, busy_timeout_seconds=0) as second,
        first.write_transaction(),
        pytest.raises(StateError, match="locked by another process"),
        second.write_transaction(),
    ):
        pass


def test_sensor_lock_is_exclusive_until_its_process_is_killed(tmp_path):
    program = (
        "import sys; from flowvax.storage.lock import SensorLock; "
        "lock = SensorLock(sys.argv[1]); print(flush=True); sys.stdin.read()"
    )
    command = [sys.executable, "-c", program, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert is_sensor_running(tmp_path)
        with pytest.raises(StateError, match="in use by another"):
            SensorLock(tmp_path)
        process.kill()
    assert not is_sensor_running(tmp_path)
    SensorLock(tmp_path).release()


def test_closed_database_raises_state_error(tmp_path):
    database = Database.open(tmp_path / "state", create=True)
    database.close()
    with pytest.raises(StateError, match="has been closed"), database.read_transaction():
        pass
