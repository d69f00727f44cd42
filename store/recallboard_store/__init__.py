"""Stored runs, and every number computed from them. The public names are in `recallboard`."""
