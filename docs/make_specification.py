"""Prints specification.md from the clauses: python docs/make_specification.py > docs/specification.md"""

from itertools import groupby

from conformance.spec.clauses import CLAUSES

INTRODUCTION = """\
# The specification

<!-- Generated from conformance/spec/clauses.py by docs/make_specification.py. -->

The governing rule: **the right answer or a clean refusal, never a silent wrong one.**

Breaking a *required* clause fails a case. An *advisory* clause is for what libraries may differ on but users get
hurt by: it shows in reports, and fails a run only with `--require CLAUSE`. Where a library documents another
meaning, its adapter declares that meaning and is held to it.

The *basis* is the section or page that a clause rests on. `torch.distributed` is that package's manual.
Where no library promises a rule, the basis is what callers rely on. Such a clause is required if breaking it gives
a silent wrong answer, or ends a long job: a crash, a leak, or a hang on a world that is not there.

A reduction may return either zero and any NaN payload. On bools SUM is OR and PRODUCT is AND. A bitwise operator
on floats, if it is not refused, acts on the bits. [Architecture](architecture.md#inputs-and-the-reference) has
the rounding bound."""


def main() -> None:
    print(INTRODUCTION)
    clauses = sorted(CLAUSES.values(), key=lambda clause: clause.id.partition(".")[0])
    for topic, group in groupby(clauses, lambda clause: clause.id.partition(".")[0]):
        print(f"\n## {topic}\n\n| Clause | Kind | Rule | Basis |\n|---|---|---|---|")
        for clause in group:
            kind = "required" if clause.required else "advisory"
            print(f"| `{clause.id}` | {kind} | {clause.rule} | {clause.basis} |")


if __name__ == "__main__":
    main()
