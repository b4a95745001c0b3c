"""The command line: the only code that prints reports or exits. It imports late, so that --help is quick."""
