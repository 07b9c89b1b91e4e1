CREATE TABLE t (ts TIMESTAMP(3), k STRING, v BIGINT, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
WITH ('connector' = 'filesystem', 'path' = 'in', 'format' = 'csv', 'source.monitor-interval' = '20 ms');
CREATE VIEW readings AS SELECT ts, k, v, CAST(NULLIF(v, 2) AS DOUBLE) - 4 AS x FROM t;

CREATE TABLE frames (ts TIMESTAMP(3), k STRING, a DOUBLE, b DOUBLE, c DOUBLE, d DOUBLE, e INT);
CREATE TABLE totals (ts TIMESTAMP(3), k STRING, a DOUBLE, b DOUBLE, c DOUBLE, PRIMARY KEY (k) NOT ENFORCED);
CREATE TABLE regrouped (ts TIMESTAMP(3), k STRING, a DOUBLE, b DOUBLE, PRIMARY KEY (k) NOT ENFORCED);
CREATE TABLE windows (ts TIMESTAMP(3), k STRING, a DOUBLE, b DOUBLE, c DECIMAL(38, 6));

EXECUTE STATEMENT SET BEGIN
  INSERT INTO frames
  SELECT ts, k, PERCENTILE(x, 0.5) OVER growing, PERCENTILE(x, 0.9) OVER growing,
    PERCENTILE(x, ARRAY[0.25, 0.75], v) OVER sliding[2], MAX(x) OVER sliding,
    CARDINALITY(ARRAY_INTERSECT(ARRAY_AGG(v) OVER sliding, ARRAY[1, 2, 3, 4, 5]))
  FROM readings
  WINDOW growing AS (PARTITION BY k ORDER BY ts), sliding AS (PARTITION BY k ORDER BY ts ROWS 4 PRECEDING);

  INSERT INTO totals
  SELECT MAX(ts), k, PERCENTILE(x, 0.3), PERCENTILE(x, 0.6, v), MIN(x) FROM readings GROUP BY k;

  INSERT INTO regrouped
  SELECT MAX(ts), k, PERCENTILE(total, 0.4), MAX(total) FROM (
    SELECT CAST(v % 5 AS STRING) AS k, MAX(ts) AS ts, SUM(x) AS total FROM readings GROUP BY v % 5, k
  ) GROUP BY k;

  INSERT INTO windows
  SELECT window_end, k, PERCENTILE(x, 0.5), MAX(x), STDDEV_POP(v * 0.5)
  FROM TABLE(HOP(TABLE readings, DESCRIPTOR(ts), INTERVAL '1' MINUTE, INTERVAL '3' MINUTE))
  GROUP BY window_start, window_end, k;
END
