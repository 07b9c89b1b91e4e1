"""Random queries, each with a seed of its own, and their rows in Windrow and in DuckDB."""
