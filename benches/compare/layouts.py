"""The ways in which an order is laid out as a line of JSON or CSV."""

import zlib
from dataclasses import dataclass
from itertools import permutations


@dataclass(frozen=True)
class Layout:
    """How DuckDB writes such lines from the table `orders`, and how a job declares them."""

    title: str
    format: str
    select: str
    copy_options: str
    # In Flink's SQL, if they are not the orders' own.
    columns: str = ""

    @property
    def fingerprint(self) -> str:
        """Part of a cached folder's name, so that a changed layout is written again."""
        return f"{zlib.crc32((self.select + self.copy_options).encode()):08x}"


def in_changing_order(*names: str) -> str:
    """A SELECT of JSON lines. The hash of an order's id picks the order of its keys."""
    members = ", ".join(f"""'"{name}":' || to_json({name})""" for name in names)
    choices = [list(places) for places in permutations(range(1, len(names) + 1))]
    places = f"({choices})[1 + (hash(order_id) % {len(choices)})::INT]"
    return f"""
        SELECT '{{' || array_to_string(list_select([{members}], {places}), ',') || '}}'
        FROM orders"""


JSON = Layout("JSON", "json", "FROM orders", "FORMAT json")
NESTED_JSON = Layout(
    "JSON with nested rows",
    "json",
    """SELECT order_id, {'user_id': user_id, 'city': city} AS buyer,
        {'product_id': product_id, 'amount': amount} AS item, order_time FROM orders""",
    "FORMAT json",
    """order_id BIGINT, buyer ROW<user_id BIGINT, city STRING>,
        item ROW<product_id BIGINT, amount DECIMAL(10, 2)>, order_time TIMESTAMP(3),
        city AS buyer.city, amount AS item.amount""",
)
SHUFFLED_JSON = Layout(
    "JSON with keys in changing order",
    "json",
    in_changing_order("order_id", "user_id", "product_id", "city", "amount", "order_time"),
    # One column with no quotes is written as it is.
    "FORMAT csv, HEADER false, QUOTE '', ESCAPE ''",
)
WIDE_JSON = Layout(
    "JSON with unused members",
    "json",
    """SELECT order_id, md5(order_id::STRING) AS trace_id, user_id,
        ['web', 'app', 'store'][1 + user_id % 3] AS channel, product_id,
        1 + order_id % 4 AS quantity, city,
        {'os': ['Android', 'iOS'][1 + user_id % 2], 'build': user_id % 900,
            'screen': {'width': 1080, 'height': 2400}} AS device,
        amount, order_id % 7 = 0 AS is_gift, CASE WHEN order_id % 5 = 0 THEN 'SPRING' END AS coupon,
        ['new', 'tag ' || product_id % 50] AS tags, order_time,
        CASE WHEN order_id % 10 = 0 THEN 'Ring twice, and say "parcel"' ELSE '' END AS note
    FROM orders""",
    "FORMAT json",
)
CSV = Layout("CSV", "csv", "FROM orders", "FORMAT csv, HEADER false")
QUOTED_CSV = Layout(
    "CSV with quoted text",
    "csv",
    """SELECT *,
        CASE WHEN order_id % 10 = 0 THEN 'Say "parcel"' ELSE 'Gate 2, floor ' || user_id % 30 END
    FROM orders""",
    "FORMAT csv, HEADER false, FORCE_QUOTE (city, order_time)",
    """order_id BIGINT, user_id BIGINT, product_id BIGINT, city STRING, amount DECIMAL(10, 2),
        order_time TIMESTAMP(3), note STRING""",
)
