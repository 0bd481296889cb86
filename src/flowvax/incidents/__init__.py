"""Groups flagged flows into incidents, and sets a threshold from a budget in incidents."""
