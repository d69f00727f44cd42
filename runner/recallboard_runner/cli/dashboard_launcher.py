from recallboard_runner.cli.dashboard import launch

__all__ = ["launch"]
