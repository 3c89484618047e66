"""Plain data: the clauses, the case type, and the collectives, APIs, axes and faults that cases are made of."""
