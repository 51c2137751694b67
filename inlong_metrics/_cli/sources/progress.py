"""Shows how far the reading of a file has got, with rich."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from ..._core.messages import printable


def progress(chunks: Iterable[bytes], name: str, size: int) -> Iterator[bytes]:
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(Text(printable(name)).markup, total=size or None)
        for chunk in chunks:
            yield chunk
            bar.advance(task, len(chunk))
