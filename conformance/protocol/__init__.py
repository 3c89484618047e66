"""The messages between processes, and the trace that a worker collects from them."""
