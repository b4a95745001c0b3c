"""Whether the compiled model computes what the original does.

    cases → runners → compare → excuse → verdict → explain

A case passes only where its outputs were compared, so a result that is missing is never a pass. `runners/` judges no
output, `deciding/` runs nothing, and `explaining.py` changes no status.
"""
