"""Small models from a seed, for testing laws. `models.py` chains the steps of `steps.py` and `rule_steps.py`."""
