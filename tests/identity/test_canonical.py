"""A line is hashed in the form of RFC 8785, whichever encoder wrote it."""

import pytest
import rfc8785
from hypothesis import example, given, settings
from hypothesis import strategies as st

from roost.identity.record import Chain

NUMBERS = st.integers(-(2**53) + 1, 2**53 - 1) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(VALUES)
@example(1.0)
@example([-0.0])
@example([0, 0.00001])
@example(1.5e-7)
@example(1e21)
@example({"\uffff": 1, "\U00010000": 2})
@example('\x00\x1f\x7f\u2028"\\/')
def test_a_line_is_what_the_library_makes_of_it(value):
    assert Chain().add({"data": value}) == rfc8785.dumps({"data": value})


@pytest.mark.parametrize("value", [2**53, -(2**53), "\ud800"])
def test_what_the_rfc_refuses_is_refused(value):
    with pytest.raises(ValueError):
        Chain().add({"data": value})
