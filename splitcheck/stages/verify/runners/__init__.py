"""Running a model on one case. A runner records what happened, and leaves the outputs to `deciding/`."""
