"""Running a model for its values: where inputs come from, running on the CPU, and comparing outputs."""
