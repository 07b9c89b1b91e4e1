-- Functions of strings that also take bytes or numbers, and fields of a row in square brackets.
SELECT
  n,
  FROM_BASE64(ENCODE(TO_BASE64(s), 'UTF-8')) AS c1,
  DECODE(ELT(n / 100, ENCODE('one', 'UTF-8'), ENCODE(s, 'UTF-8')), 'UTF-8') AS c2,
  SHA2(s, n) AS c3,
  SPLIT_INDEX(s, n - 180, 0) AS c4,
  SPLIT_INDEX(s, n - 224, 0) AS c5,
  IS_DIGIT(CHAR_LENGTH(s)) AS c6,
  IS_DECIMAL(CHAR_LENGTH(s) * 1e0) AS c7,
  IS_ALPHA(n) AS c8,
  r['text'] AS c9,
  r[1] AS c10,
  s LIKE 'a,%' ESCAPE '' AS c11
FROM (
  SELECT n, s, CAST(ROW(n, s) AS ROW<bits INT, text STRING>) AS r
  FROM (VALUES (224, 'a,b'), (256, 'bLå'), (512, 'x'), (CAST(NULL AS INT), 'y')) AS v (n, s)
);
