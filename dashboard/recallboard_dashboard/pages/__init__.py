"""The pages, and their larger parts."""
