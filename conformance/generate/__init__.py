"""Building cases: their ids, the covering of their axes, and the strategies that searches draw from."""
