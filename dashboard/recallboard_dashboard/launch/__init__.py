"""Starting, watching and stopping command-line processes."""
