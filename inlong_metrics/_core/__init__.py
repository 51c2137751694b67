"""Instruments, the tree of groups, and readings. Nothing here knows of InLong or of a backend."""
