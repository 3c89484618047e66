"""The shipped suite: one file for each topic.

Each has `cases(tier)`, which yields one tier's cases, and `SCENARIOS`, the scenarios that it defines.
"""
