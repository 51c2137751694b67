"""InLong's sources and sinks: options, hooks, checkpoints, state, dirty data and audit."""
