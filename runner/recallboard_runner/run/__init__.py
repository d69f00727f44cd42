"""Runs a benchmark. To follow a case, read `api`, `scheduler`, `history` and `case`."""
