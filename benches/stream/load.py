"""Orders as JSON messages."""

import random
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import count

from broker import Broker
from compare.kafka import PARTITIONS
from compare.orders import CITIES
from confluent_kafka import Producer

TICK_S = 0.01
START = datetime(2026, 1, 1)


def order(number: int, minute: int, second: int) -> str:
    return (
        f'{{"order_id":{number},"user_id":{random.randrange(10**6)},"product_id":1,'
        f'"city":"{random.choice(CITIES)}","amount":12.50,'
        f'"order_time":"{START + timedelta(minutes=minute, seconds=second)}"}}'
    )


def minutes(broker: Broker, topic: str, rate: int, minute_s: float) -> Iterator[float]:
    """Sends `rate` orders a second, and a minute of event time every `minute_s`.

    Yields, for each minute, the time just before the order that closes its window is sent.
    """
    producer = Producer({"bootstrap.servers": broker.address, "linger.ms": 0})
    numbers, due = count(), time.monotonic()
    for minute in count():
        for _ in range(round(minute_s / TICK_S)):
            for _ in range(round(rate * TICK_S)):
                number = next(numbers)
                message = order(number, minute, 5 + number % 50)
                producer.produce(topic, message, partition=number % PARTITIONS)
            due += TICK_S
            time.sleep(max(0, due - time.monotonic()))
        for partition in range(PARTITIONS):
            sent = time.time()
            producer.produce(topic, order(next(numbers), minute + 1, 5), partition=partition)
        producer.flush()
        yield sent
