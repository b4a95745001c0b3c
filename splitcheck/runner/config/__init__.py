"""From a YAML file to requests."""
