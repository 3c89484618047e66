"""In a rank process: making the calls and checking their buffers."""
