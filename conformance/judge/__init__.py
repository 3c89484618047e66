"""In a worker: pure functions that turn a trace into a verdict."""
