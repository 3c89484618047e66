"""In a worker: one case from start to verdict, with its deadlines, retries and searches."""
