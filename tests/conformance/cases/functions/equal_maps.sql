-- Maps are equal if their entries are, in any order.
SELECT
  id,
  a = b AS c1,
  a <> b AS c2,
  CARDINALITY(ARRAY_EXCEPT(ARRAY[a], ARRAY[MAP['x', 1, 'y', 2]])) AS c3,
  CARDINALITY(ARRAY_INTERSECT(ARRAY[a], ARRAY[MAP['x', 1, 'y', 2]])) AS c4
FROM (
  SELECT id, MAP['x', id, 'y', 2] AS a, CASE WHEN id < 3 THEN MAP['y', 2, 'x', 1] END AS b
  FROM (VALUES (1), (2), (3)) AS v (id)
);
