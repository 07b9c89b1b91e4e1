-- TRY_CAST of an array, a map or a row is NULL as a whole if any part does not fit.
SELECT
  id,
  CAST(TRY_CAST(ARRAY['5', s] AS ARRAY<INT>) AS STRING) AS c1,
  CAST(TRY_CAST(ARRAY[ARRAY['5'], ARRAY[s]] AS ARRAY<ARRAY<INT>>) AS STRING) AS c2,
  CAST(TRY_CAST(MAP['k', s] AS MAP<STRING, INT>) AS STRING) AS c3,
  CAST(TRY_CAST(MAP[IFNULL(s, '0'), id] AS MAP<INT, BIGINT>) AS STRING) AS c4,
  CAST(TRY_CAST(ROW(id, s) AS ROW<a STRING, b INT>) AS STRING) AS c5
FROM (VALUES (1, '12'), (2, 'twelve'), (3, CAST(NULL AS STRING))) AS v (id, s);
