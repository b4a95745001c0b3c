"""Carrying out requests: the one `run`, its worker processes, and shards."""
