"""Nexmark's window queries, in Windrow and in Flink."""
