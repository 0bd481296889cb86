"""The site audit, which adds simulated attacks to a day of unlabelled traffic."""
