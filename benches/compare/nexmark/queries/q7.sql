-- Highest bid: the bids that no other of their 10 seconds tops.
WITH slotted AS (
  SELECT * FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(placed), INTERVAL '10' SECOND))
), records AS (
  SELECT window_start, window_end, MAX(price) AS highest FROM slotted GROUP BY window_start, window_end
)
SELECT b.window_end AS ending, b.auction, b.bidder, b.price
FROM slotted b JOIN records r
  ON b.window_start = r.window_start AND b.window_end = r.window_end AND b.price = r.highest
