"""The shipped suite: one file for each topic.

Each has `cases(scope)`, which yields one tier's cases, and `FAMILIES`, the scenarios that it defines.
"""
