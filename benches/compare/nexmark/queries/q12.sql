-- Processing-time windows: a bidder's bids in each 10 seconds of the clock.
SELECT window_start AS beginning, bidder, COUNT(*) AS bids
FROM TABLE(TUMBLE(TABLE bid, DESCRIPTOR(seen), INTERVAL '10' SECOND))
GROUP BY window_start, window_end, bidder
