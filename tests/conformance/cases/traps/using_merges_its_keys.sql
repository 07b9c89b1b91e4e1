-- A key of USING has the value of whichever side has a row, and `*` gives it first.
SET 'execution.runtime-mode' = 'batch';
CREATE VIEW a AS SELECT * FROM (VALUES (10, 1), (20, 2)) AS t (x, id);
CREATE VIEW b AS SELECT * FROM (VALUES (100, 1), (700, 7)) AS t (y, id);
SELECT * FROM a FULL JOIN b USING (id);
