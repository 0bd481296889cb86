"""One builder of sections for each type of result. Both renderers show what these build."""
