-- The bare name of a key is the merged one, and each side keeps its own.
SET 'execution.runtime-mode' = 'batch';
CREATE VIEW a AS SELECT * FROM (VALUES (10, 1), (20, 2)) AS t (x, id);
CREATE VIEW b AS SELECT * FROM (VALUES (100, 1), (700, 7)) AS t (y, id);
SELECT id, a.id AS of_a, b.id AS of_b FROM a RIGHT JOIN b USING (id);
