"""Runs flink_sql.py on orders with some bad lines, and shows `top`, `reconcile` and `doctor`.

python examples/flink_demo.py
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "inlong_metrics"]


def write_orders(folder, stop):
    """One line in twenty is cut off, which is the fault for `doctor` to name."""
    for first in itertools.count(0, 500):
        lines = [json.dumps({"id": n, "amount": n % 90 + 0.5}) for n in range(first, first + 500)]
        lines[::20] = [line[:-5] for line in lines[::20]]
        hidden = folder / ".writing"  # Flink must not see half a file.
        hidden.write_text("\n".join(lines) + "\n")
        hidden.rename(folder / f"orders-{first}.jsonl")
        if stop.wait(0.5):
            return


def wait_for_a_checkpoint(job, address):
    reconcile = [*COMMAND, "reconcile", address, "--readings", "1"]
    while subprocess.run(reconcile, capture_output=True).returncode > 1:
        if job.poll() is not None:
            sys.exit("The job has ended. Its error is above.")
        time.sleep(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", default="9249")
    port, stop = parser.parse_args().port, threading.Event()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        (orders := Path(folder, "orders")).mkdir()
        example = [Path(__file__).with_name("flink_sql.py"), orders, Path(folder, "out")]
        writer = threading.Thread(target=write_orders, args=(orders, stop))
        writer.start()
        print(f"Starting Flink, which will serve http://127.0.0.1:{port}/metrics", flush=True)
        job = subprocess.Popen([sys.executable, *example, "--follow", "--port", port])
        try:
            wait_for_a_checkpoint(job, address := f"127.0.0.1:{port}")
            for name, *more in (["top", "--once"], ["reconcile"], ["doctor"]):
                print(f"\n$ inlong-metrics {name} {address}", flush=True)
                subprocess.run([*COMMAND, name, address, *more])
        finally:
            job.terminate()
            job.wait()
            stop.set()
            writer.join()


if __name__ == "__main__":
    main()
