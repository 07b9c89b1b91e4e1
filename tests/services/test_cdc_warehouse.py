"""The example's warehouse runs from a real database, and ends equal to the same SQL run there."""

import random
import re
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

from changes import Writers

from job import Job, query

EXAMPLE = Path(__file__).parents[2] / "data/shop_warehouse.sql"
ORDERS, PAYMENTS, LIVES = 400, 600, 6
CITIES, STATUSES = ["上海", "Oslo", "Lima"], ["NEW", "PAID", "SHIPPED", "CANCELLED"]
OPENING = datetime(2026, 1, 1, 9)
TEN_MINUTES = {
    "mysql": "FROM_UNIXTIME(UNIX_TIMESTAMP(order_time) DIV 600 * 600)",
    "postgresql": "date_bin('10 minutes', order_time, TIMESTAMP '2026-01-01')",
}


def jobs(database, orders, payments):
    """The example as two jobs that never end, and the SELECT of its first."""
    text = re.sub(r"--.*|/\*\+.*\*/", "", EXAMPLE.read_text(encoding="utf-8"))
    more = {"scan.incremental.snapshot.chunk.size": 5}
    sources = (database.cdc(table, more) for table in [orders, payments])
    text = re.sub(r"WITH \('connector'.*\)", lambda _: next(sources), text)
    detail, sales = re.split(r"(?=SET )", text.rsplit("SELECT * FROM ads", 1)[0], maxsplit=1)
    often = "SET 'execution.checkpointing.interval' = '200 ms';"
    return [often + detail, often + sales], re.search(r"SELECT[^;]*", detail)[0]


def order(chance):
    time = OPENING + timedelta(seconds=chance.randrange(2 * 3600))
    return chance.choice(CITIES), chance.choice(STATUSES), amount(chance), time


def amount(chance):
    return Decimal(chance.randrange(1, 50_000)) / 100


def commits_more(job, table):
    snapshots = Path(f"warehouse/{table.replace('.', '.db/')}/snapshot")
    before = set(snapshots.glob("snapshot-*"))
    job.until(lambda: set(snapshots.glob("snapshot-*")) - before)


def stored(table):
    def value(name, it):
        return datetime.fromisoformat(it) if name in ("order_time", "window_start") else it

    rows = query(f"SET 'execution.runtime-mode' = 'batch'; SELECT * FROM {table}")
    return sorted(tuple(value(*pair) for pair in row.items()) for row in rows)


def test_the_warehouse_equals_its_database(followed):
    orders = followed.logged_table(
        "order_id BIGINT PRIMARY KEY, city VARCHAR(9), status VARCHAR(9), amount DECIMAL(10, 2),"
        " order_time DATETIME(3)"
    )
    payments = followed.logged_table(
        "payment_id BIGINT PRIMARY KEY, order_id BIGINT, amount DECIMAL(10, 2), pay_time DATETIME"
    )

    def put_order(cursor, chance, number):
        cursor.execute(f"DELETE FROM {orders} WHERE order_id = {number}")
        cursor.execute(f"INSERT INTO {orders} VALUES ({number}, %s, %s, %s, %s)", order(chance))

    def put_payment(cursor, chance, number):
        values = chance.randrange(ORDERS), amount(chance), OPENING
        cursor.execute(f"DELETE FROM {payments} WHERE payment_id = {number}")
        cursor.execute(f"INSERT INTO {payments} VALUES ({number}, %s, %s, %s)", values)

    def write(cursor, chance, _):
        one, other, payment = *chance.sample(range(ORDERS), 2), chance.randrange(PAYMENTS)
        column, value = chance.choice(
            [*zip(["city", "status", "amount", "order_time"], order(chance), strict=True)]
        )
        statements = [
            (f"UPDATE {orders} SET {column} = %s WHERE order_id = {one}", [value]),
            (f"UPDATE {orders} SET status = 'PAID' WHERE order_id BETWEEN {one} AND {one + 5}",),
            (f"UPDATE {payments} SET order_id = {other} WHERE payment_id = {payment}",),
            (f"UPDATE {payments} SET amount = %s WHERE payment_id = {payment}", [amount(chance)]),
            (f"DELETE FROM {orders} WHERE order_id = {other}",),
            (f"DELETE FROM {payments} WHERE order_id = {other}",),
        ]
        put_order(cursor, chance, one)
        put_payment(cursor, chance, chance.randrange(PAYMENTS))
        for statement in chance.sample(statements, 2):
            cursor.execute(*statement)

    chance = random.Random(0)
    with followed.connect() as connection, connection.cursor() as cursor:
        for number in range(ORDERS):
            put_order(cursor, chance, number)
            put_payment(cursor, chance, number)
    scripts, select = jobs(followed, orders, payments)
    tables, running = ["dwd.order_detail", "ads.city_sales"], []
    with Writers(followed, write, pause_s=0.02):
        for script, table in zip(scripts, tables, strict=True):
            running.append(Job(script, "--drain"))
            commits_more(running[-1], table)
        for life in range(LIVES):
            if life == LIVES // 2:
                followed.restart()
                commits_more(running[0], tables[0])
            at = life % 2
            running[at].kill()
            running[at] = Job(scripts[at], "--drain")
            commits_more(running[at], tables[at])
    for job in running:
        job.stop()

    select = select.replace("FROM orders", f"FROM {orders}").replace(
        "FROM payments", f"FROM {payments}"
    )
    assert stored(tables[0]) == sorted(followed.run(select))
    sales = followed.run(f"""
        WITH detail (order_id, city, status, amount, paid, order_time) AS ({select})
        SELECT {TEN_MINUTES[followed.scheme]}, city, COUNT(*), SUM(amount), SUM(paid)
        FROM detail WHERE status <> 'CANCELLED' GROUP BY 1, 2""")
    assert len(sales) > 20
    assert stored(tables[1]) == sorted(sales)
