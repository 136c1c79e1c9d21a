"""Widen and join spans of time."""

from collections.abc import Iterable

from coherer_core.buckets import Span


def widened(span: Span, margin_ns: int) -> Span:
    return Span(span.from_ns - margin_ns, span.to_ns + margin_ns)


def covering(spans: Iterable[Span]) -> Span:
    """Return the shortest span that holds all of some spans."""
    starts_ns, ends_ns = zip(*spans, strict=True)
    return Span(min(starts_ns), max(ends_ns))


def joined(spans: Iterable[Span], gap_ns: int) -> list[Span]:
    """Return the spans in time order, with those that are at most `gap_ns` apart made one."""
    found: list[Span] = []
    for span in sorted(spans):
        if found and span.from_ns - found[-1].to_ns <= gap_ns:
            found[-1] = Span(found[-1].from_ns, max(found[-1].to_ns, span.to_ns))
        else:
            found.append(span)
    return found
