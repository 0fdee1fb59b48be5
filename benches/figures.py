"""Numbers and tables as docs/performance.md shows them."""

from collections.abc import Iterable, Sequence


def figure(number: float | None) -> str:
    """Three significant digits, or nothing."""
    return "" if number is None else f"{float(f'{number:.3g}'):,.10g}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = next((s for s in ((1, "s"), (1e3, "ms"), (1e6, "µs")) if seconds * s[0] >= 1), (1e9, "ns"))
    return f"{figure(seconds * scale)} {unit}"


def print_row(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |", flush=True)


def print_header(titles: Sequence[str]) -> None:
    print_row(titles)
    print_row("---" for _ in titles)
