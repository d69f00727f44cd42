"""Benchmarks: each streams histories and says how their answers are graded."""
