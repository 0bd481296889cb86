"""`inspect`: the contents of a data set, and its data quality issues."""
