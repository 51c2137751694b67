"""The parts of a node. Each registers its own metrics, and saves and restores its own state."""
