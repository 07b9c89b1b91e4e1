"""Orders as JSON messages, on a broker that runs on loopback."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
from broker import Broker
from confluent_kafka import Consumer, Producer, TopicPartition

from .engines import BenchmarkError, Source, fetch_jars, orders_table, processor_seconds_of
from .orders import Orders

PARTITIONS = 4
BLOCK_MESSAGES = 50_000
PATIENCE_S = 60
WHOLE_TOPIC = "'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset'"


@contextmanager
def started(cache: Path) -> Iterator[Broker]:
    """Fetches the broker into `cache`, if it is not there, and starts it with no topics."""
    with TemporaryDirectory() as folder:
        broker = Broker(Path(folder), fetch_jars(cache, "kafka"))
        try:
            broker.start()
            yield broker
        finally:
            broker.kill()


def processor_seconds(broker: Broker) -> float:
    """What the broker has taken since its start."""
    assert broker.process
    return processor_seconds_of(broker.process.pid)


def send(broker: Broker, topic: str, messages: duckdb.DuckDBPyConnection) -> int:
    """Sends the rows of a query, which are keys and values, and tells how many they were."""
    settings = {"linger.ms": "100", "enable.idempotence": "true"}
    producer, count = Producer({"bootstrap.servers": broker.address, "log_level": 0, **settings}), 0
    while block := messages.fetchmany(BLOCK_MESSAGES):
        for key, value in block:
            producer.produce(topic, value, key)
        producer.flush()
        count += len(block)
    return count


@dataclass(frozen=True)
class Topic:
    """A topic of orders. A job reads it from its start to its present end."""

    broker: Broker
    name: str
    orders: Orders
    # In Flink's SQL, if a job is to declare only some of the orders' columns.
    columns: str = ""

    @property
    def options(self) -> str:
        return f"""'connector' = 'kafka', 'topic' = '{self.name}', 'format' = 'json',
            'properties.bootstrap.servers' = '{self.broker.address}'"""

    def declared(self, further_options: str = "") -> str:
        options = f"{self.options}, {WHOLE_TOPIC}{further_options}"
        return orders_table(self.columns or self.orders.declared, options)

    def create(self) -> None:
        self.broker.create_topic(self.name, PARTITIONS, {})

    def delete(self) -> None:
        admin = self.broker.admin()
        admin.delete_topics([self.name])[self.name].result()

    def fill(self, source: Source) -> None:
        """Sends the orders of a Parquet file in their order, each with its user as the key."""
        select = "SELECT user_id::STRING, to_json(orders) FROM read_parquet(?) AS orders"
        with duckdb.connect() as connection:
            send(self.broker, self.name, connection.execute(select, [str(source.path)]))
        self.check_length()

    def check_length(self) -> None:
        """Fails unless the topic has one message for each order."""
        with self._consumer() as consumer:
            partitions = (TopicPartition(self.name, number) for number in range(PARTITIONS))
            length = sum(consumer.get_watermark_offsets(it, PATIENCE_S)[1] for it in partitions)
        if length != self.orders.rows:
            raise BenchmarkError(f"the topic has {length:,} messages, not {self.orders.rows:,}")

    def save(self, folder: Path) -> None:
        """Writes the messages to a file of JSON lines."""
        self.check_length()
        with self._consumer() as consumer, (folder / "messages.json").open("wb") as file:
            consumer.assign([TopicPartition(self.name, number, 0) for number in range(PARTITIONS)])
            unread = self.orders.rows
            while unread:
                messages = consumer.consume(min(unread, BLOCK_MESSAGES), PATIENCE_S)
                if not messages or any(message.error() for message in messages):
                    raise BenchmarkError(f"cannot read the last {unread:,} messages of the topic")
                file.writelines((message.value() or b"") + b"\n" for message in messages)
                unread -= len(messages)

    @contextmanager
    def _consumer(self) -> Iterator[Consumer]:
        settings = {"group.id": "check", "enable.auto.commit": "false"}
        # By default it pauses for a second whenever its queue is full.
        settings["fetch.queue.backoff.ms"] = "10"
        consumer = Consumer({"bootstrap.servers": self.broker.address, **settings})
        try:
            yield consumer
        finally:
            consumer.close()
