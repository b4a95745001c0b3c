"""From a .pt2 file to an ExportedProgram, with no GPU and without running anything that the file holds."""
