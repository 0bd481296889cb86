"""The columns of the research data sets, and the rules that their rows satisfy."""
