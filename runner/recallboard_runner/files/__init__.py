"""Readers for files as people save them. Every fault is an InputError: file, place and cause."""
