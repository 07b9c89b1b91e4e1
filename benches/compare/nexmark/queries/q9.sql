-- Winning bids: each auction with the highest bid that came in time, and of those the first.
WITH ranked AS (
  SELECT a.*, b.auction, b.bidder, b.price, b.placed, b.extra AS bid_extra,
    ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.placed) AS place
  FROM auction a JOIN bid b ON a.id = b.auction AND b.placed BETWEEN a.opened AND a.expires
)
SELECT id, item, description, first_bid, reserve, opened, expires, seller, category, extra,
  auction, bidder, price, placed, bid_extra
FROM ranked WHERE place <= 1
