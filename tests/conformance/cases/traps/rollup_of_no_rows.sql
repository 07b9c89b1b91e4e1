-- A rollup of no rows has no total, even in batch mode.
SET 'execution.runtime-mode' = 'batch';
SELECT 'rollup' AS kind, COUNT(*) AS n FROM (VALUES (1, 2), (3, 4)) AS t (k, v) WHERE v > k + 5 GROUP BY ROLLUP (k)
UNION ALL
SELECT 'no keys', COUNT(*) FROM (VALUES (1, 2), (3, 4)) AS t (k, v) WHERE v > k + 5;
