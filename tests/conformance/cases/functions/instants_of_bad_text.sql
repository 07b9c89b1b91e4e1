-- With a pattern, TO_TIMESTAMP_LTZ also reads SQL's own form, and gives NULL for anything else.
SELECT
  id,
  TO_TIMESTAMP_LTZ(s, 'dd.MM.yyyy HH:mm') AS c1,
  TO_TIMESTAMP_LTZ(s, 'dd.MM.yyyy HH:mm', 'Europe/Oslo') AS c2
FROM (VALUES
  (1, '17.05.2026 09:30'), (2, '2026-05-17 09:30:00'), (3, '17.13.2026 09:30'), (4, ''), (5, 'noon'),
  (6, CAST(NULL AS STRING))
) AS v (id, s);
