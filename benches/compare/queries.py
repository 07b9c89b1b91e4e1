"""What is measured: each query in Flink's SQL, which Windrow and Flink both run."""

from dataclasses import dataclass
from enum import Enum

from .orders import PRODUCTS, Orders

WINDOW = "window_start TIMESTAMP(3), window_end TIMESTAMP(3)"


class Query(Enum):
    """The queries that every engine answers, with their titles."""

    TUMBLE = "TUMBLE 1 min by city"
    HOP = "HOP 5 min / 1 h by city"
    CUMULATE = "CUMULATE 15 min / 1 day by city"
    USERS = "TUMBLE 10 min by user"
    DISTINCT = "HOP 5 min / 1 h, distinct users"
    SESSION = "SESSION 10 min by user"
    ROWS = "OVER 10 rows by user"
    RANGE = "OVER 15 min by user"


# For the queries whose results are written to Paimon tables.
PRIMARY_KEYS = {
    Query.TUMBLE: "window_start, city",
    Query.USERS: "window_start, user_id",
    Query.DISTINCT: "window_start, city",
    Query.SESSION: "window_start, user_id",
    Query.ROWS: "order_id",
}


@dataclass(frozen=True)
class Job:
    """A SELECT from the table `orders` that gives `columns`, in that order."""

    columns: str
    select: str


def tumble(minutes: int) -> str:
    return f"TUMBLE(TABLE orders, DESCRIPTOR(order_time), INTERVAL '{minutes}' MINUTE)"


def hop(slide_minutes: int, size_minutes: int) -> str:
    return f"""HOP(TABLE orders, DESCRIPTOR(order_time),
        INTERVAL '{slide_minutes}' MINUTE, INTERVAL '{size_minutes}' MINUTE(4))"""


def cumulate(step_minutes: int) -> str:
    return f"""CUMULATE(TABLE orders, DESCRIPTOR(order_time),
        INTERVAL '{step_minutes}' MINUTE(4), INTERVAL '1' DAY)"""


def session(key: str, gap_minutes: int) -> str:
    return f"""SESSION(TABLE orders PARTITION BY ({key}), DESCRIPTOR(order_time),
        INTERVAL '{gap_minutes}' MINUTE(4))"""


@dataclass(frozen=True)
class Jobs:
    """Jobs on one kind of orders. Where these have regions, every key has two columns."""

    orders: Orders

    @property
    def city(self) -> str:
        return "region, city" if self.orders.regions else "city"

    @property
    def user(self) -> str:
        return "city, user_id" if self.orders.regions else "user_id"

    @property
    def total(self) -> str:
        return "DOUBLE" if self.orders.double_amounts else "DECIMAL(38, 2)"

    def of(self, query: Query) -> Job:
        return {
            Query.TUMBLE: self.count_and_sum(self.city, tumble(1)),
            Query.HOP: self.count_and_sum(self.city, hop(5, 60)),
            Query.CUMULATE: self.count_and_sum(self.city, cumulate(15)),
            Query.USERS: self.count_and_sum(self.user, tumble(10)),
            Query.DISTINCT: self.visitors(hop(5, 60)),
            Query.SESSION: self.count_and_sum(self.user, session(self.user, 10)),
            Query.ROWS: self.over("SUM", self.user, "ROWS 10 PRECEDING"),
            Query.RANGE: self.over("SUM", self.user, "RANGE INTERVAL '15' MINUTE PRECEDING"),
        }[query]

    def count_and_sum(self, key: str, windows: str) -> Job:
        return Job(
            f"{WINDOW}, {self._declared(key)}, order_cnt BIGINT, total_amount {self.total}",
            f"""SELECT window_start, window_end, {key}, COUNT(*), SUM(amount)
            FROM TABLE({windows}) GROUP BY window_start, window_end, {key}""",
        )

    def visitors(self, windows: str) -> Job:
        return Job(
            f"{WINDOW}, {self._declared(self.city)}, visitors BIGINT",
            f"""SELECT window_start, window_end, {self.city}, COUNT(DISTINCT user_id)
            FROM TABLE({windows}) GROUP BY window_start, window_end, {self.city}""",
        )

    def over(self, function: str, key: str, frame: str) -> Job:
        return Job(
            f"order_id BIGINT, amount {self.total}",
            f"""SELECT order_id,
                {function}(amount) OVER (PARTITION BY {key} ORDER BY order_time {frame})
            FROM orders""",
        )

    def group_by(self, key: str) -> Job:
        return Job(
            f"{self._declared(key)}, order_cnt BIGINT, total_amount {self.total}",
            f"SELECT {key}, COUNT(*), SUM(amount) FROM orders GROUP BY {key}",
        )

    def filter_and_sum(self) -> Job:
        """The filter keeps half of the orders, and statistics rule none out."""
        return Job(
            f"total_amount {self.total}",
            f"SELECT SUM(amount) FROM orders WHERE product_id <= {PRODUCTS // 2}",
        )

    def by_category(self) -> Job:
        """It also reads the table `products`."""
        return Job(
            f"category STRING, order_cnt BIGINT, total_amount {self.total}",
            """SELECT category, COUNT(*), SUM(amount)
            FROM orders JOIN products ON orders.product_id = products.product_id
            GROUP BY category""",
        )

    def sort(self, skipped_rows: int = 0) -> Job:
        """With an offset the order decides which rows there are, so no engine can drop the sort."""
        offset = f" OFFSET {skipped_rows} ROWS" if skipped_rows else ""
        return Job(self.orders.declared, f"SELECT * FROM orders ORDER BY amount, order_id{offset}")

    def copy(self) -> Job:
        return Job(self.orders.declared, "SELECT * FROM orders")

    def _declared(self, key: str) -> str:
        return ", ".join(f"{name} {self.orders.columns[name]}" for name in key.split(", "))
