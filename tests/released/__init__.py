"""What releases wrote, and the programs that they documented. See README.md."""

from pathlib import Path

RELEASE = Path(__file__).parent / "0.1.0"
# Audit packets carry the writer's host name, so the scripts put this in its place.
HOST = "released-host"
# 2023-11-14 22:13:00 UTC.
MINUTE = 1_699_999_980_000
