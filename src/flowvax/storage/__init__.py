"""The state directory: incidents, verdicts, traffic history and sensor state in SQLite."""
