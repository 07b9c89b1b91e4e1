-- Highest bid: the bids that no other of their 10 seconds tops. As in the suite for Flink, it is a regular join.
WITH records AS (
  SELECT window_end AS ending, MAX(price) AS highest
  FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(placed), INTERVAL '10' SECOND))
  GROUP BY window_start, window_end
)
SELECT b.auction, b.bidder, b.price, b.placed, b.extra
FROM bid b JOIN records r ON b.price = r.highest
WHERE b.placed BETWEEN r.ending - INTERVAL '10' SECOND AND r.ending
