"""Shapley values of a model's output, and their contributions to its loss."""
