"""Other tools' per-case results, as runs. `api` is the way in."""
