-- JSON_UNQUOTE allows bare quotes inside the text, but no escape that JSON lacks.
SELECT id, JSON_UNQUOTE(s) AS bare
FROM (VALUES
  (1, '"{"k":"v\tw"}"'), (2, '"say "hi""'), (3, '"a"\x"'), (4, '"\u00e5\/\\"'), (5, '"\ud83d\ude00"'),
  (6, '"\ud83d"'), (7, '"open'), (8, '""'), (9, ' "x"')
) AS v (id, s);
