"""Nobody leaves before the last rank has entered."""

from conformance.spec.collectives.plan import Collective, Form, Plan

COLLECTIVE = Collective("barrier", {"plain": Form(lambda at: Plan(), "barrier")}, has_data=False)
