-- The sources: the changes of a database's table, and a log that only grows.
CREATE TABLE orders (
  order_id BIGINT, city STRING, status STRING, amount DECIMAL(10, 2), order_time TIMESTAMP(3),
  PRIMARY KEY (order_id) NOT ENFORCED
) WITH ('connector' = 'filesystem', 'path' = 'data/shop/order_changes.jsonl', 'format' = 'debezium-json');

CREATE TABLE payments (
  payment_id BIGINT, order_id BIGINT, amount DECIMAL(10, 2), pay_time TIMESTAMP(3)
) WITH ('connector' = 'filesystem', 'path' = 'data/shop/payments.csv', 'format' = 'csv');

-- The detail layer: each order as it is now, with what has been paid for it.
CREATE TABLE dwd.order_detail (
  order_id BIGINT, city STRING, status STRING, amount DECIMAL(10, 2), paid DECIMAL(12, 2), order_time TIMESTAMP(3),
  WATERMARK FOR order_time AS order_time - INTERVAL '5' SECOND,
  PRIMARY KEY (order_id) NOT ENFORCED
) USING paimon;

INSERT INTO dwd.order_detail
SELECT o.order_id, o.city, o.status, o.amount, COALESCE(p.paid, 0), o.order_time
FROM orders o
LEFT JOIN (SELECT order_id, SUM(amount) AS paid FROM payments GROUP BY order_id) p ON o.order_id = p.order_id;

-- The ADS layer. An order changes long after it is placed, so its window takes changes for a day.
SET 'table.exec.emit.late-fire.enabled' = 'true';
SET 'table.exec.emit.late-fire.delay' = '0 s';
SET 'table.exec.emit.allow-lateness' = '1 d';

CREATE TABLE ads.city_sales (
  window_start TIMESTAMP(3), city STRING, orders BIGINT, ordered DECIMAL(12, 2), paid DECIMAL(12, 2),
  PRIMARY KEY (window_start, city) NOT ENFORCED
) USING paimon;

-- Without the hint the job follows the detail table, and never ends.
CREATE TEMPORARY VIEW standing_orders AS
SELECT * FROM dwd.order_detail /*+ OPTIONS('scan.bounded' = 'true') */ WHERE status <> 'CANCELLED';

INSERT INTO ads.city_sales
SELECT window_start, city, COUNT(*), SUM(amount), SUM(paid)
FROM TABLE(TUMBLE(TABLE standing_orders, DESCRIPTOR(order_time), INTERVAL '10' MINUTE))
GROUP BY window_start, window_end, city;

SELECT * FROM ads.city_sales ORDER BY window_start, city;
