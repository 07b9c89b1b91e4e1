-- New users: those who sign up and open an auction within the same 10 seconds.
WITH newcomers AS (
  SELECT window_start, window_end, id, name
  FROM TABLE(TUMBLE(TABLE person, DESCRIPTOR(joined), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, id, name
), sellers AS (
  SELECT window_start, window_end, seller
  FROM TABLE(TUMBLE(TABLE auction, DESCRIPTOR(opened), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, seller
)
SELECT n.window_start AS beginning, n.id, n.name
FROM newcomers n JOIN sellers s
  ON n.window_start = s.window_start AND n.window_end = s.window_end AND n.id = s.seller
