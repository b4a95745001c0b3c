"""Whether the compiled model computes what the original does.

    cases → run the original and the simulated model → compare their outputs → explain what failed

`verdicts.py` does that for every case, and `judging.py` for one. Running never judges, and judging never changes a run.
"""
