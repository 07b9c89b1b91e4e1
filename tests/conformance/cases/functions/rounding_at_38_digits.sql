-- A rounded decimal has at most 38 digits, however many places are asked for.
SELECT
  id,
  ROUND(whole, -2) AS c1,
  TRUNCATE(whole, -2) AS c2,
  ROUND(whole, 45) AS c3,
  ROUND(whole, -45) AS c4,
  TRUNCATE(whole, -37) AS c5,
  ROUND(part, 37) AS c6,
  ROUND(part, 0) AS c7,
  ROUND(part, CAST(NULL AS INT)) AS c8
FROM (
  SELECT id, CAST(w AS DECIMAL(38, 0)) AS whole, CAST(p AS DECIMAL(38, 38)) AS part FROM (VALUES
    (1, '88888888888888888888888888888888888888', '0.99999999999999999999999999999999999999'),
    (2, '-150', '-0.00000000000000000000000000000000000015')
  ) AS v (id, w, p)
);
