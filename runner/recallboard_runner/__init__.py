"""Runs memory systems through benchmarks. The public names are in `recallboard`."""
