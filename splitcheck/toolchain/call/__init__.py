"""The calls that compile and ship a model. Each is made once, and gives both the objects and the text."""
