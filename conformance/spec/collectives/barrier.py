"""Nobody leaves before the last rank has entered."""

from conformance.spec.collectives.plan import Collective, Form, Plan

COLLECTIVE = Collective(
    "barrier",
    {
        "plain": Form(lambda at: Plan(), "barrier"),
        "monitored": Form(lambda at: Plan(), "barrier_monitored", has_async=False, added=True),
    },
    has_data=False,
)
