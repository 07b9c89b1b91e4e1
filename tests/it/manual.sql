-- The tables that the manual's examples take for granted.
CREATE TABLE orders (
  order_id BIGINT, user_id BIGINT, city STRING, amount DECIMAL(10, 2), order_time TIMESTAMP(3),
  WATERMARK FOR order_time AS order_time - INTERVAL '5' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'data/orders.parquet', 'format' = 'parquet');

CREATE VIEW payments AS SELECT order_id, order_time AS pay_time FROM orders WHERE amount < 100;

CREATE VIEW orders_by_minute AS SELECT window_start, window_end, city, COUNT(*) AS orders
FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(order_time), INTERVAL '1' MINUTE)) GROUP BY window_start, window_end, city;

CREATE VIEW refunds_by_minute AS SELECT window_start, window_end, city, COUNT(*) AS refunds
FROM TABLE(TUMBLE(TABLE orders, DESCRIPTOR(order_time), INTERVAL '1' MINUTE)) WHERE amount > 300
GROUP BY window_start, window_end, city;

CREATE VIEW basket (id, lines) AS VALUES (1, ARRAY[ROW('a', 2)]);
CREATE VIEW post (id, tags) AS VALUES (1, ARRAY['a', 'b']);

CREATE TABLE by_city (city STRING, orders BIGINT) WITH ('connector' = 'blackhole');
CREATE TABLE by_user (user_id BIGINT, total DECIMAL(38, 2)) WITH ('connector' = 'blackhole');
