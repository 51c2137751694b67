"""Per-minute counts for InLong Audit, committed with checkpoints."""
