"""Joining several records into one flow: pairing directions and stitching slices."""
