"""The servers, which all tests share, and an empty folder for each test."""

import os
import time
from pathlib import Path

import pytest
from broker import Broker
from databases import MariaDb, MySql, Postgres, running
from seaweed import Seaweed
from topic import Topic

from job import Job

# Windrow, the servers and Python default to the machine's zone, and the answers are those of UTC.
os.environ["TZ"] = "UTC"
time.tzset()


def pytest_addoption(parser):
    parser.addoption("--queries", type=int, default=400, help="how many random queries to compare")
    parser.addoption("--first-seed", type=int, default=0, help="the seed of the first of them")
    parser.addoption("--mysql", action="store_true", help="follow MySQL in place of MariaDB")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    server = Broker(tmp_path_factory.mktemp("kafka"), Path(os.environ["KAFKA_JARS"]))
    try:
        server.start()
        yield server
    finally:
        server.kill()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    server = Seaweed(tmp_path_factory.mktemp("seaweedfs"), os.environ["WEED"])
    try:
        server.start()
        server.create_bucket()
        yield server
    finally:
        server.kill()


@pytest.fixture(scope="session", params=[MariaDb, Postgres])
def database(request):
    with running(request.param) as server:
        yield server


@pytest.fixture(scope="session")
def mysql(request):
    with running(MySql if request.config.getoption("--mysql") else MariaDb) as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    with running(Postgres) as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    """The server has room for few slots, so each test's are dropped."""
    yield postgres_server
    Job.kill_all()
    postgres_server.drop_slots()


@pytest.fixture(params=["mysql", "postgres"])
def followed(request):
    """Each kind of server that a CDC connector reads."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def topic(broker):
    return Topic(broker)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    Job.kill_all()
