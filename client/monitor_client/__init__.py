"""Logs a model's predictions and labels to Shapley Monitor. See docs/client.md."""

from monitor_client.logger import Logger

__all__ = ["Logger"]
