"""Deciding whether a model passes: a function of its report, the limits and the baseline."""
