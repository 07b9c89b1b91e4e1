"""A cluster that reads and writes Paimon tables on S3, with keys of its own."""

import socket
import socketserver
import threading
from contextlib import suppress

import pytest
from seaweed import ACCESS_KEY, BUCKET, SECRET_KEY
from server import HOST, Server, free_ports

from job import WINDROW, Job


@pytest.fixture
def cluster(s3, tmp_path):
    scheduler, *ports = free_ports(1) + [free_pair(), free_pair()]
    commands = [["scheduler", f"--port={scheduler}"]]
    for port in ports:
        settings = {
            "s3.endpoint": f"http://{HOST}:{s3.port}",
            "s3.access-key": ACCESS_KEY,
            "s3.secret-key": SECRET_KEY,
            "io.tmp.dirs": ".",
        }
        flags = [f"-D{key}={value}" for key, value in settings.items()]
        commands.append(["executor", f"--scheduler={HOST}:{scheduler}", f"--port={port}", *flags])
    servers = []
    try:
        for command, port in zip(commands, [scheduler, *ports], strict=True):
            folder = tmp_path / str(port)
            folder.mkdir()
            everything = ["env", "WINDROW_LOG=debug", WINDROW, "cluster", *command]
            servers.append(Server(folder, everything, port))
            servers[-1].start()
        yield servers
    finally:
        for server in servers:
            server.kill()


def free_pair():
    while True:
        [port] = free_ports(1)
        with suppress(OSError, OverflowError), socket.create_server((HOST, port + 1)):
            return port


class Tap(socketserver.ThreadingTCPServer):
    """Passes connections on to a port, and keeps what its clients send."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__((HOST, 0), Tapped)
        self.port, self.sent = port, bytearray()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Tapped(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection((HOST, self.server.port)) as onward:
            back = (onward, self.request, bytearray())
            threading.Thread(target=copy, args=back, daemon=True).start()
            copy(self.request, onward, self.server.sent)


def copy(source, to, kept):
    with suppress(OSError):
        while data := source.recv(65536):
            kept.extend(data)
            to.sendall(data)


def test_tables_on_s3_and_no_secret_in_a_plan_or_a_log(s3, cluster):
    sql = f"""{s3.settings()}
        CREATE TABLE unused (n INT) WITH (
          'connector' = 'jdbc', 'url' = 'jdbc:mysql://{HOST}/db', 'password' = 'hunter2');
        CREATE CATALOG lake WITH (
          'type' = 'paimon', 'warehouse' = 's3://{BUCKET}/cluster',
          's3.access-key' = '{ACCESS_KEY}', 's3.secret-key' = '{SECRET_KEY}');
        USE CATALOG lake;
        CREATE TABLE clicks (id INT, ts TIMESTAMP(3), PRIMARY KEY (id) NOT ENFORCED)
          WITH ('bucket' = '3');
        INSERT INTO clicks VALUES (1, TIMESTAMP '2026-01-01 00:00:10'),
          (2, TIMESTAMP '2026-01-01 00:00:20'), (3, TIMESTAMP '2026-01-01 00:01:10');
        CREATE TABLE minutes AS SELECT window_end, COUNT(*) AS clicks
          FROM TABLE(TUMBLE(TABLE clicks, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
          GROUP BY window_start, window_end;
        SELECT clicks FROM minutes ORDER BY window_end;
    """
    with Tap(cluster[0].port) as tap:
        job = Job(sql, f"--cluster={HOST}:{tap.server_address[1]}").ends()
        tap.shutdown()
    assert job.rows == [{"clicks": 2}, {"clicks": 1}]
    assert b"DESCRIPTOR(ts)" in tap.sent
    for text in [tap.sent, job.log.encode(), *(server.log.read_bytes() for server in cluster)]:
        assert SECRET_KEY.encode() not in text
        assert b"hunter2" not in text
