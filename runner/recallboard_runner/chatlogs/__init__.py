"""Reads chat logs as they are. docs/reference/logs.md lists the layouts."""
