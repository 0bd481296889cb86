"""Input that arrives over time: pipes, followed files, interfaces and NetFlow collectors."""
