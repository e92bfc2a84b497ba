"""Which cases CI runs, and which only `scripts/test --faults` does."""

from collections.abc import Sequence

import pytest

exhaustive = pytest.mark.exhaustive


def on(kinds: Sequence[str], ci: Sequence[str] = ()) -> pytest.MarkDecorator:
    """Runs a test on these kinds of store; in CI, on those of `ci`."""
    return pytest.mark.parametrize("kind", [
        pytest.param(kind, marks=[] if kind in ci else [exhaustive]) for kind in kinds])
