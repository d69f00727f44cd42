"""Drafts questions from chat logs. docs/guides/logs.md shows the way."""
