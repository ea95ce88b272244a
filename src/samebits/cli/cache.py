"""`samebits cache`."""

from __future__ import annotations

import typer

from samebits import files, settings
from samebits.backends import cache
from samebits.errors import Error
from samebits.source import printable

app = typer.Typer(help="Look at, or empty, the cache of compiled code.", no_args_is_help=True)


@app.command()
def info() -> None:
    """Show where the cache is and how full."""
    sizes = [size for size, _, _ in cache.entries(settings.CACHE_DIR.get())]
    print(f"Directory: {printable(str(settings.CACHE_DIR.get()))}")
    print(f"{len(sizes):,} entries, {sum(sizes):,} of {settings.CACHE_SIZE.get():,} bytes")


@app.command()
def clear() -> None:
    """Remove every entry. Other files in the directory stay."""
    files.remove_abandoned_drafts(settings.CACHE_DIR.get())
    entries = cache.entries(settings.CACHE_DIR.get())
    try:
        for _, _, path in entries:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"cannot clear the cache: {error}", fix="make its directory writable") from None
    print(f"Removed {len(entries):,} entries")
