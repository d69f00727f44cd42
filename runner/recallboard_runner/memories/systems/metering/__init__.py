"""Puts a memory system's own model calls in the run's ledger and under its budget."""
