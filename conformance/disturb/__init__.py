"""In a worker: injecting a fault into the ranks, from outside the library."""
