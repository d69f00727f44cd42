"""Adapters for memory systems that others make. Each passes the history in and ranks nothing."""
