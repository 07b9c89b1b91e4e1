-- User sessions: a bidder's bids, until a pause of 10 seconds.
SELECT window_start AS beginning, window_end AS ending, bidder, COUNT(*) AS bids
FROM TABLE(SESSION(TABLE bid PARTITION BY bidder, DESCRIPTOR(placed), INTERVAL '10' SECOND))
GROUP BY window_start, window_end, bidder
