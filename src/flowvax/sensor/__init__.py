"""Running a model on traffic: the detection loop, sinks, alert formats and counters."""
