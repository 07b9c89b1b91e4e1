"""MariaDB and PostgreSQL, each with a user, a password and TLS."""

import getpass
import os
import platform
import re
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg
import pymysql
from server import HOST, PATIENCE_S, Server, free_ports, make_certificate, wait_for
from topic import options

USER, PASSWORD, NAME = "tester", "tr0ub4dor", "shop"


class Database(Server):
    """Root hands `folder` and the server to `unprivileged`, who must be able to reach it."""

    unprivileged = None
    login = {"hostname": HOST, "username": USER, "password": PASSWORD, "database-name": NAME}

    def __init__(self, folder):
        self.certificate, self.key = make_certificate(folder)
        self.key.chmod(0o600)
        self.port, self.data = free_ports(1)[0], folder / "data"
        (folder / "password").write_text(PASSWORD)
        owner = self.unprivileged if os.geteuid() == 0 else None
        for path in [folder, *folder.iterdir()] if owner else []:
            shutil.chown(path, owner)
        install, serve = self.commands(folder)
        subprocess.run(install, user=owner, cwd=folder, check=True, capture_output=True)
        super().__init__(folder, serve, self.port, owner)

    def start(self):
        def answers():
            try:
                return self.run("SELECT 1")
            except (psycopg.OperationalError, pymysql.OperationalError):
                return None

        super().start()
        wait_for(answers, self._last_words)

    def run(self, sql, *values):
        with closing(self.connect()) as connection, connection.cursor() as cursor:
            cursor.execute(sql, values or None)
            return list(cursor.fetchall()) if cursor.description else []

    def table(self, columns):
        name = f"t_{uuid.uuid4().hex[:8]}"
        self.run(f"CREATE TABLE {name} ({columns.replace('DATETIME', self.wall_time)})")
        return name

    def user_who_may(self, rights, table):
        """Makes a user who has the usual password, and only these rights."""
        name = f"u_{uuid.uuid4().hex[:8]}"
        self.run(f"CREATE USER {name} {self.with_password} '{PASSWORD}'")
        self.run(f"GRANT {rights} ON {table} TO {name}")
        return name

    def options(self, table, parameters="", more=None):
        usual = {
            "connector": "jdbc",
            "url": f"jdbc:{self.scheme}://{HOST}:{self.port}/{NAME}?{parameters}",
            "table-name": table,
            "username": USER,
            "password": PASSWORD,
        }
        return f"WITH ({options(usual | (more or {}))})"

    def cdc(self, table, more=None):
        """The options that follow the tables whose names match `table`."""
        usual = self.login | {"port": self.port, "table-name": table} | self.cdc_options(table)
        return f"WITH ({options(usual | (more or {}))})"

    def logged_table(self, columns):
        """A table whose log has whole rows."""
        return self.table(columns)

    def restart(self):
        self.kill()
        self.start()


class MariaDb(Database):
    scheme, wall_time, bytes = "mysql", "DATETIME", "BLOB"
    requires_tls, checks_tls = "sslMode=REQUIRED", "sslMode=VERIFY_IDENTITY"
    trusts, with_password = "serverSslCert", "IDENTIFIED BY"
    primary, replication = "MASTER", "MASTER"

    def commands(self, folder):
        (folder / "start.sql").write_text(
            f"CREATE DATABASE IF NOT EXISTS {NAME} COLLATE utf8mb4_bin;\n"
            f"GRANT ALL ON *.* TO '{USER}'@'{HOST}' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n"
        )
        base = f"{os.environ['MARIADB_ROOT']}/usr"
        libraries = ["env", f"LD_LIBRARY_PATH={base}/lib/{platform.machine()}-linux-gnu"]
        shared = ["--no-defaults", f"--basedir={base}", f"--datadir={self.data}"]
        shared += [f"--user={getpass.getuser()}", "--innodb-log-file-size=16M"]
        flags = self.flags(folder, {"log-bin": "binlog", "binlog-format": "ROW"})
        install = [f"{base}/bin/mariadb-install-db", *shared, "--skip-test-db"]
        serve = [f"{base}/sbin/mariadbd", *shared, *flags]
        return [*libraries, *install, "--skip-name-resolve"], [*libraries, *serve]

    def flags(self, folder, more):
        usual = {
            "bind-address": HOST,
            "port": self.port,
            "socket": folder / "socket",
            "init-file": folder / "start.sql",
            "skip-name-resolve": 1,
            # Many servers are set so, and then cut a value that does not fit.
            "sql-mode": "",
            "ssl-cert": self.certificate,
            "ssl-key": self.key,
        }
        return [f"--{key}={value}" for key, value in (usual | more).items()]

    def connect(self):
        return pymysql.connect(
            host=HOST, port=self.port, user=USER, password=PASSWORD, database=NAME, autocommit=True
        )

    def cdc_options(self, _):
        return {"connector": "mysql-cdc"}

    def log_end(self):
        return self.run("SHOW MASTER STATUS")[0][:2]

    def replicate(self, primary):
        """Takes the changes that `primary` makes from now on."""
        file, position = primary.log_end()
        source = {"HOST": HOST, "PORT": primary.port, "USER": USER, "PASSWORD": PASSWORD}
        source |= {"LOG_FILE": file, "LOG_POS": position}
        settings = ", ".join(f"{self.primary}_{key} = {value!r}" for key, value in source.items())
        self.run(f"CHANGE {self.replication} TO {settings}")
        self.run("START REPLICA")
        wait_for(lambda: "Yes" in self.run("SHOW REPLICA STATUS")[0], self._last_words)

    @contextmanager
    def without_tls(self):
        def restart(command):
            self.kill()
            self.command = command
            self.start()

        usual = self.command
        restart([*usual, "--skip-ssl"])
        try:
            yield
        finally:
            restart(usual)


class MySql(MariaDb):
    """Only `--mysql` asks for it."""

    primary, replication = "SOURCE", "REPLICATION SOURCE"

    def commands(self, folder):
        account = f"'{USER}'@'{HOST}'"
        (folder / "start.sql").write_text(
            f"CREATE DATABASE IF NOT EXISTS {NAME} COLLATE utf8mb4_bin;\n"
            f"CREATE USER IF NOT EXISTS {account} IDENTIFIED BY '{PASSWORD}';\n"
            f"GRANT ALL ON *.* TO {account} WITH GRANT OPTION;\n"
        )
        program = [f"{os.environ['MYSQL_ROOT']}/bin/mysqld", "--no-defaults"]
        program += [f"--datadir={self.data}", f"--user={getpass.getuser()}"]
        settings = {
            "mysqlx": "OFF",
            # A commit is then in the binlog for 10 ms before any query sees it.
            "binlog-group-commit-sync-delay": 10_000,
            "gtid-mode": "ON",
            "enforce-gtid-consistency": "ON",
        }
        return [*program, "--initialize-insecure"], [*program, *self.flags(folder, settings)]

    def log_end(self):
        return self.run("SHOW BINARY LOG STATUS")[0][:2]


class Postgres(Database):
    scheme, wall_time, bytes = "postgresql", "TIMESTAMP", "BYTEA"
    requires_tls, checks_tls = "sslmode=require", "sslmode=verify-full"
    trusts, with_password, unprivileged = "sslrootcert", "PASSWORD", "nobody"

    def commands(self, folder):
        programs = os.environ["POSTGRES_BIN"]
        install = [f"{programs}/initdb", self.data, "--no-sync", "--encoding=UTF8", "--locale=C"]
        install += ["--auth=scram-sha-256", f"--username={USER}", f"--pwfile={folder}/password"]
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "ssl": "on",
            "ssl_cert_file": self.certificate,
            "ssl_key_file": self.key,
            # Neither may show in a result.
            "timezone": "Asia/Kolkata",
            "datestyle": "German",
            "wal_level": "logical",
        }
        flags = [f"--{key}={value}" for key, value in settings.items()]
        return install, [f"{programs}/postgres", "-D", self.data, *flags]

    def connect(self):
        login = {"host": HOST, "port": self.port, "user": USER, "password": PASSWORD}
        login |= {"autocommit": True, "options": "-c datestyle=ISO"}
        with psycopg.connect(dbname="postgres", **login) as first:
            if not first.execute("SELECT FROM pg_database WHERE datname = %s", [NAME]).rowcount:
                first.execute(f"CREATE DATABASE {NAME}")
        return psycopg.connect(dbname=NAME, **login)

    def cdc_options(self, table):
        slot = re.sub(r"\W", "", table)
        return {"connector": "postgres-cdc", "schema-name": "public", "slot.name": slot}

    def logged_table(self, columns):
        name = self.table(columns)
        self.run(f"ALTER TABLE {name} REPLICA IDENTITY FULL")
        return name

    def slots(self):
        """How far each slot is confirmed, by its name."""
        return dict(
            self.run("SELECT slot_name, confirmed_flush_lsn - '0/0' FROM pg_replication_slots")
        )

    def drop_slots(self):
        wait_for(
            lambda: not self.run("SELECT 1 FROM pg_replication_slots WHERE active"), self.slots
        )
        self.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")

    def log_end(self):
        return self.run("SELECT pg_current_wal_lsn() - '0/0'")[0][0]

    def shut_down(self):
        """In the usual way, which waits for the readers of its log."""
        self.process.send_signal(signal.SIGINT)
        self.process.wait(PATIENCE_S)

    def kill(self):
        """As in a crash, but its other processes end too."""
        if self.process:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()


@contextmanager
def running(kind):
    with tempfile.TemporaryDirectory() as folder:
        server = kind(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.kill()
