-- Bids with their auctions: all that is known of both, for one category.
SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.placed, b.extra AS bid_extra,
  a.item, a.description, a.first_bid, a.reserve, a.opened, a.expires, a.seller, a.category, a.extra
FROM bid b JOIN auction a ON b.auction = a.id
WHERE a.category = 10
