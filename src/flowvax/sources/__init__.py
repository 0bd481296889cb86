"""Files, pipes and frames in; batches of rows with a Profile out."""
