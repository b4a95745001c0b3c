"""Report in, text out, one file per format. The formats for people share one `document` of blocks."""
