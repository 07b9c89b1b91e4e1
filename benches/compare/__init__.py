"""Whole queries in Windrow and its peers, on the same files. `benches/run` is the way in."""
