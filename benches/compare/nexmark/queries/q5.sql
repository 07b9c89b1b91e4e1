-- Hot items: every 2 seconds, the auctions with the most bids in the last 10.
WITH tallies AS (
  SELECT window_start, window_end, auction, COUNT(*) AS bids
  FROM TABLE(HOP(TABLE bid, DESCRIPTOR(placed), INTERVAL '2' SECOND, INTERVAL '10' SECOND))
  GROUP BY window_start, window_end, auction
), records AS (
  SELECT window_start, window_end, MAX(bids) AS most FROM tallies GROUP BY window_start, window_end
)
SELECT t.window_end AS ending, t.auction, t.bids
FROM tallies t JOIN records r
  ON t.window_start = r.window_start AND t.window_end = r.window_end AND t.bids = r.most
