"""Import these from `terminal`."""

from recallboard_runner.cli.terminal import print_leaderboard, print_summary

__all__ = ["print_leaderboard", "print_summary"]
