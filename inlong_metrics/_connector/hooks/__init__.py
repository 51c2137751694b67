"""Wrapping a hook: a wrapper makes the call and times it, and a probe says what it counts."""
