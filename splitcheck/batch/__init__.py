"""Running many models: what is asked for each, worker processes, the gate, and shards."""
