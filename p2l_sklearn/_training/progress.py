"""Progress bars, for terminals and notebooks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from p2l_sklearn._engine.loop import Round


@contextmanager
def progress_bar(
    verbose: int, title: str, unit: str, total: int | None = None
) -> Iterator[Callable[..., None]]:
    """Yield a function that advances a bar by a count, and shows its keywords."""
    if not verbose:
        yield lambda count, **status: None
        return
    from tqdm.auto import tqdm  # In a notebook, the import itself can warn.

    with tqdm(desc=title, unit=unit, total=total) as bar:

        def advance(count: int, **status: int) -> None:
            bar.set_postfix(status, refresh=False)
            bar.update(count)

        yield advance


@contextmanager
def showing_picks(verbose: int) -> Iterator[Callable[[Round], None]]:
    """Count picks on a bar. It shows no bound: only the last one is a certificate."""
    with progress_bar(verbose, "Pick-to-Learn", " picks") as advance:
        yield lambda entry: advance(
            len(entry.picks), round=entry.n_refits, failing=entry.n_failing
        )
