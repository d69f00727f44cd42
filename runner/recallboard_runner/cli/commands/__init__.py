"""One module per command, each with `register(app)`. Heavy imports stay inside functions."""
