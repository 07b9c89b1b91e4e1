-- Java finds an empty match right after another match, and does not split at one that begins the text.
SELECT
  id,
  CAST(REGEXP_EXTRACT_ALL(s, '\d*', 0) AS STRING) AS c1,
  CAST(REGEXP_EXTRACT_ALL(s, '(\d+)|(x*)', 2) AS STRING) AS c2,
  REGEXP_COUNT(s, '\d*') AS c3,
  REGEXP_REPLACE(s, '\d*', '_') AS c4,
  CARDINALITY(STR_TO_MAP(s, '', ':')) AS c5,
  STR_TO_MAP(s, ';', ':*')['k'] AS c6,
  STR_TO_MAP(s, ';', '')['k'] AS c7
FROM (VALUES (1, '42'), (2, 'k:7'), (3, ''), (4, 'é1x;k:'), (5, CAST(NULL AS STRING))) AS v (id, s);
