"""Data sets: the catalogue of public sets, their download, and a traffic simulator."""
