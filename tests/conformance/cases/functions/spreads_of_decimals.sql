-- A standard deviation is the root of the variance before that is rounded. DISTINCT works too.
SET 'execution.runtime-mode' = 'batch';

SELECT
  k,
  STDDEV_POP(x) AS c1,
  STDDEV_SAMP(x) AS c2,
  VAR_POP(x) AS c3,
  STDDEV_SAMP(DISTINCT x) AS c4,
  VAR_POP(DISTINCT CAST(x AS DOUBLE)) AS c5,
  STDDEV_POP(DISTINCT CAST(x * 10000 AS INT)) AS c6
FROM (VALUES
  ('a', 0.0011), ('a', 0.0011), ('a', 0.0019), ('b', 0.4100), ('b', 0.4300), ('b', 0.4700), ('b', 0.4100)
) AS v (k, x)
GROUP BY k;
