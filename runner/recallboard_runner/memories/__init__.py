"""Memories. They never see gold labels."""
