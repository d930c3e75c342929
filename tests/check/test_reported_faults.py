"""Faults that were reported in public, each with the example that its author would have tried."""

import functools

import conformance
import pytest

from support.checks import DEFAULTS, failure_of
from support.reported_faults import REPORTED


@pytest.mark.parametrize("name", REPORTED)
@pytest.mark.sampled(2)
def test_it_is_caught_with_no_option(name):
    own = REPORTED[name]
    failure = failure_of(
        functools.partial(own.kernel, True), own.reference, own.example(), huge=own.is_huge, **DEFAULTS
    )
    assert ("brought on by" in str(failure), "past 2^31" in str(failure)) == (True, own.is_huge)


@pytest.mark.parametrize("name", REPORTED)
@pytest.mark.sampled(6)
def test_its_mended_form_passes(name):
    own = REPORTED[name]
    report = conformance.check(
        functools.partial(own.kernel, False), own.reference, own.example(), huge=own.is_huge
    )
    assert ("past 2^32 by" in report["run"]["domains"]["kernel"]) == own.is_huge
