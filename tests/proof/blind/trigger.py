"""Decides which mutant may deviate, so that all of them can share one class."""

#: The name of the one mutant that deviates, or None.
ACTIVE = None
#: If set, it is called with the name of each mutant that would deviate now, active or not.
WATCH = None


def fires(mutant_class) -> bool:
    name = mutant_class.__name__
    if WATCH is not None:
        WATCH(name)
    return name == ACTIVE
