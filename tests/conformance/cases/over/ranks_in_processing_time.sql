-- Rows never tie in processing time.
CREATE TABLE t (
  id BIGINT, symbol STRING, price DECIMAL(10, 4), volume INT, trader STRING, ts TIMESTAMP(3),
  WATERMARK FOR ts AS ts - INTERVAL '1' SECOND
) WITH ('connector' = 'filesystem', 'path' = 'data/trades.jsonl', 'format' = 'json');

SELECT id, RANK() OVER w AS r, DENSE_RANK() OVER w AS d
FROM (SELECT *, PROCTIME() AS pt FROM t WHERE id <= 30)
WINDOW w AS (PARTITION BY symbol ORDER BY pt);
