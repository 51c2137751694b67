"""Instruments, groups and readings. Nothing here knows of InLong or of any backend."""
