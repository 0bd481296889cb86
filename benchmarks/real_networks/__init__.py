"""False incidents and caught attacks on whole days of real networks."""
