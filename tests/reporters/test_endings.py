"""What is delivered when a process ends."""

import re
import signal
import time

import pytest

from tests.support.audit_server import AuditServer
from tests.support.helpers import free_port, run_script
from tests.support.receivers import HttpReceiver

PROGRAM = """
import multiprocessing, os, signal, sys, time
from inlong_metrics import *
from inlong_metrics.reporters import OtlpReporter
from tests.support.workers import source_of

def count(registry=None, **keys):
    global source
    registry = registry or MetricRegistry()
    source = source_of(registry, **{"metrics.audit.proxy.hosts": sys.argv[2]}, **keys)
    OtlpReporter(registry, sys.argv[1]).start()
    source.output_metrics(3, 1)
    source.commit_audit()

def terminate():
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(20)
"""


@pytest.mark.parametrize(
    ("ending", "status", "printed"),
    [
        ("count()", 0, ""),
        ("multiprocessing.get_context('fork').Process(target=count).start()", 0, ""),
        (
            "pool = multiprocessing.get_context('fork').Pool(1); pool.apply(count); pool.close(); pool.join()",
            0,
            "",
        ),
        (
            "with multiprocessing.get_context('fork').Pool(1, flush_on_sigterm) as pool: pool.apply(count)",
            0,
            "",
        ),
        ("flush_on_sigterm(); flush_on_sigterm(); count(); terminate()", -signal.SIGTERM, ""),
        (
            "signal.signal(15, lambda *_: (print('mine', flush=True), os._exit(3))); flush_on_sigterm(); count(); terminate()",
            3,
            "mine\n",
        ),
    ],
)
def test_last_values_and_audit_arrive_through_a_brief_outage(ending, status, printed):
    with HttpReceiver() as receiver, AuditServer() as audit:
        receiver.next_statuses += [503, 503]
        done = run_script(PROGRAM + ending, receiver.endpoint, audit.address, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (status, printed, "")
    assert ([point.as_int for point in receiver.points("inlong.numRecordsIn")], audit.count()) == (
        [3],
        3,
    )


def test_a_program_whose_handler_lets_it_finish_reports_to_the_end():
    ending = """
signal.signal(signal.SIGTERM, lambda *_: None)
flush_on_sigterm()
count()
signal.raise_signal(signal.SIGTERM)
source.output_metrics(4, 1)
source.commit_audit()
"""
    with HttpReceiver() as receiver, AuditServer() as audit:
        run_script(PROGRAM + ending, receiver.endpoint, audit.address)
    assert ([point.as_int for point in receiver.points("inlong.numRecordsIn")], audit.count()) == (
        [3, 7],
        7,
    )


def test_all_share_one_deadline_and_each_loss_is_logged():
    ending = """
flush_on_sigterm(timeout=1)
kept = [count() or source for _ in range(5)]
print(time.time(), flush=True)
terminate()
"""
    down = f"127.0.0.1:{free_port()}"
    done = run_script(PROGRAM + ending, f"http://{down}/v1/metrics", down, check=False)
    assert 0.5 < time.time() - float(done.stdout) < 4
    assert len(re.findall("the counts of 3 records are undelivered", done.stderr)) == 5
    assert len(re.findall(r"they are lost.* numRecordsIn \+3", done.stderr)) == 5


def test_no_handler_is_installed_unasked():
    with HttpReceiver() as receiver, AuditServer() as audit:
        ending = "count(MetricRegistry(shared=True)); assert signal.getsignal(15) == signal.SIG_DFL"
        run_script(PROGRAM + ending, receiver.endpoint, audit.address)


def test_a_child_that_is_terminated_while_it_is_forked_leaves_its_parents_reporters_alone():
    script = """
        import os, signal

        os.register_at_fork(after_in_child=lambda: signal.alarm(5))
        os.register_at_fork(after_in_child=lambda: signal.raise_signal(signal.SIGTERM))
        from inlong_metrics import MetricRegistry, flush_on_sigterm
        from inlong_metrics.reporters import PrometheusReporter

        flush_on_sigterm()
        with PrometheusReporter(MetricRegistry(), 0):
            child = os.fork() or os._exit(0)
            print(signal.Signals(os.waitpid(child, 0)[1]).name)
    """
    assert run_script(script).stdout == "SIGTERM\n"


def test_sigterm_while_the_exit_holds_audits_lock_still_delivers():
    ending = """
from inlong_metrics._connector.audit.delivery import Sender

def hurry_and_be_terminated(self, hurry=Sender.hurry):
    Sender.hurry = hurry
    with self._lock:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.2)

signal.alarm(8); flush_on_sigterm(); count(); Sender.hurry = hurry_and_be_terminated
"""
    with HttpReceiver() as receiver, AuditServer() as audit:
        done = run_script(PROGRAM + ending, receiver.endpoint, audit.address, check=False)
    assert (done.returncode, audit.count()) == (-signal.SIGTERM, 3)
