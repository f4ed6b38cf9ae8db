import os

import pytest
from hypothesis import HealthCheck, settings

# The workers fill the cores already, and BLAS threads spin while they wait. This must precede numpy's import.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "quick", max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=400, derandomize=False)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def check_entry_point_signatures():
    """Fail if an entry point was called with other types than its annotations, which would compile it again."""
    from mbc_stream.native.decorators import ENTRY_POINTS
    from mbc_stream.native.precompile import get_signature

    yield
    mismatches = [
        f"{entry_point.__module__}.{entry_point.__name__}{signature}"
        for entry_point in ENTRY_POINTS
        for signature in entry_point.signatures
        if signature != get_signature(entry_point)
    ]
    assert not mismatches, "\n".join(["Called with other types than the annotations give:", *mismatches])
