-- IN compares several columns one by one, so a NULL in one decides nothing if another differs.
SET 'execution.runtime-mode' = 'batch';
CREATE VIEW a AS SELECT * FROM (VALUES (1, 1), (2, 2), (3, CAST(NULL AS INT)), (4, 9)) AS t (id, x);
CREATE VIEW b AS SELECT * FROM (VALUES (1, 1), (1, 4), (2, CAST(NULL AS INT))) AS t (id, y);
SELECT 'in' AS test, id FROM a WHERE (id, x) IN (SELECT id, y FROM b)
UNION ALL
SELECT 'not in', id FROM a WHERE (id, x) NOT IN (SELECT id, y FROM b);
