"""The command line: the only code that exits, and that prints reports. Its imports stay light, so that --help is quick."""
