"""Published figures that have no per-case file. They are quoted, never ranked."""
