"""Judges grade an answer against the gold."""
