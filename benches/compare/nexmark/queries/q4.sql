-- Average price for a category: the mean of its auctions' highest bids that came in time.
WITH winning AS (
  SELECT a.category, MAX(b.price) AS price
  FROM auction a JOIN bid b ON a.id = b.auction AND b.placed BETWEEN a.opened AND a.expires
  GROUP BY a.id, a.category
)
SELECT category, AVG(price) AS price FROM winning GROUP BY category
