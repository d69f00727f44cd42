"""Runs a benchmark. Start reading at `pipeline.py`."""
