"""The triage console: server-rendered pages over a state directory."""
