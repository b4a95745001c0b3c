"""The steps that answer for one model. `pipeline` runs them in order."""
