"""`doctor` and the alert rules, with time scaled down."""

import json
from contextlib import contextmanager

from .helpers import run_python
from .prometheus import prometheus

SCALED = "hung=2s lag=1s idle=4s unwritten=9s checkpoint_overdue=3s gone=3s window=3s wait=1s remember=3min"
SETTINGS = [f"--set={setting}" for setting in SCALED.split()]


def command(*arguments):
    return run_python("-m", "inlong_metrics", *arguments, check=False)


def doctor(*sources):
    done = command("doctor", "--json", "--interval", 1, *SETTINGS, *sources)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@contextmanager
def alerting(folder, *ports, naming="inlong", **more):
    (folder / "rules.yml").write_text(command("rules", "--naming", naming, *SETTINGS).stdout)
    with prometheus(folder, *ports, rules=folder / "rules.yml", every="500ms", **more) as server:
        yield server


def alerts(server, ever=False):
    """Return each alert's stream, or None if it is of a whole job, and its code in `doctor`."""
    firing = 'ALERTS{alertstate="firing"}'
    found = server.query(f"max_over_time({firing}[1h])" if ever else firing)
    return {(labels.get("streamId"), code_of(labels["alertname"])) for labels, _ in found}


def code_of(alert):
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in alert.removeprefix("InLong"))[1:]


def findings(report):
    return {(finding["labels"].get("streamId"), finding["code"]) for finding in report["findings"]}
