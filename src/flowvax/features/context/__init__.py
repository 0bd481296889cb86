"""Host context: sliding-window statistics of the source and destination host of each flow."""
