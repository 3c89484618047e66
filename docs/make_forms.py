"""Print docs/forms.md: python docs/make_forms.py > docs/forms.md"""

from conformance.generate.calls import plan_of
from conformance.spec.axes import Call
from conformance.spec.collectives import COLLECTIVES
from conformance.spec.collectives.plan import Buffer, Form, Plan

HEAD = """\
# Forms

A *form* is one way to call a collective. This page is generated from their definitions. It shows the tensors
that rank 1 of 3 gets in its `Request`, where one block has the shape 4x5 and the root is rank 1.

A form whose last column names a declaration asks more of a method than its plainest form does. It is tried
only if `supports` has that `form` for the collective, or the adapter promises `every_form`. So a form that you
have not thought of never looks like a wrong answer of your library.
"""
ALIASING = {
    "same": "the outputs are the inputs",
    "block": "the smaller tensor is this rank's own block of the larger",
}


def shapes(buffers: tuple[Buffer, ...]) -> str:
    names = ["x".join(map(str, buffer.shape)) for buffer in buffers]
    return f"{len(names)} of {names[0]}" if len(names) > 1 == len(set(names)) else ", ".join(names) or "none"


def remarks(form: Form, plan: Plan) -> str:
    messages = [
        f"{'send to' if each.send else 'recv from'} {'any' if each.peer is None else each.peer}"
        + (f" (tag {each.tag})" if each.tag else "")
        for each in plan.messages
    ]
    parts = [
        ALIASING.get(plan.aliasing),
        plan.input_splits and f"`input_splits` {plan.input_splits}, `output_splits` {plan.output_splits}",
        form.dim and f"`dim` is {form.dim}",
        ", ".join(messages[:4]) + (", and so on" if len(messages) > 4 else ""),
        not form.plain and "only with a functional suffix",
    ]
    return "; ".join(filter(None, parts))


if __name__ == "__main__":
    print(HEAD, end="")
    for op, collective in COLLECTIVES.items():
        print(
            f"\n## {op}\n\n| Form | Method | Inputs | Outputs | | Tried only with |\n|---|---|---|---|---|---|"
        )
        for name, form in collective.forms.items():
            plan = plan_of(Call(op, name, size="s4x5", root=1), 1, 3)
            method = "`send`, `recv`" if form.method == "send" else f"`{form.method}`"
            needs = [f"the form `{form.needs}`"] * bool(form.needs) + [
                f"the promise `{p}`" for p in form.promises
            ]
            cells = (
                f"`{name}`",
                method,
                shapes(plan.inputs),
                shapes(plan.outputs),
                remarks(form, plan),
                ", ".join(needs),
            )
            print(f"| {' | '.join(cells)} |")
