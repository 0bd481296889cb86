"""Column semantics: the Profile, the canonical flow record and the supported log formats."""
