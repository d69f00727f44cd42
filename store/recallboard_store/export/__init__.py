"""Tables, runs and whole stores as files for other tools."""
