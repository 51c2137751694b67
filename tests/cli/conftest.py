import pytest

from inlong_metrics._cli import main


@pytest.fixture
def command(capsys):
    """Run the command, and return its exit status, output and errors."""

    def run(*arguments):
        status = main(list(map(str, arguments)))
        return status, *capsys.readouterr()

    return run
