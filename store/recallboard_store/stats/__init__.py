"""Statistics as pure functions over per-case values."""
