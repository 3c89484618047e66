"""In a worker: starting, placing and ending ranks, on one machine or several."""
