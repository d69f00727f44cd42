"""Readers turn recalled texts into an answer. They never see gold labels."""
