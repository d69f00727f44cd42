"""Other tools' per-case results, as runs. `api` is the way in; there is one module per format."""
