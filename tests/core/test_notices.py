import warnings

import numpy as np
import pytest

from pyro_dropout import DropoutRegressor, DropoutVAR, Stream
from pyro_dropout._core.notices import Notices

X = np.random.default_rng(0).normal(size=(100, 2))
EXTREME = np.where(np.arange(200).reshape(100, 2) == 7, 1e5, X)


def test_notices_keep_their_order_and_only_cautions_warn():
    notices = Notices()
    notices.note("Filled.", 1)
    notices.caution("Odd.", 1)
    notices.caution(None)
    notices.note("Sorted.")
    notices.note("Filled.", 1)
    assert notices.texts() == ["Filled.", "Odd.", "Sorted."]
    assert notices.by_input() == {1: "Filled. Odd."}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        notices.warn()
    assert [str(warning.message) for warning in caught] == ["Odd."]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: DropoutRegressor(guide="for").fit(EXTREME, X[:, 0]),
            "Column 1 has an extreme value",
        ),
        (
            lambda: DropoutRegressor(guide="for").fit(Stream(EXTREME), X[:, 0]),
            "1 has an extreme value",
        ),
        (lambda: DropoutRegressor(guide="for", max_steps=2).fit(X, X[:, 0]), "still falling"),
        (lambda: DropoutVAR(1).fit(EXTREME), "1 has an extreme value, 100000, in 1 row"),
    ],
)
def test_a_warning_points_at_the_users_line(call, message):
    with pytest.warns(UserWarning, match=message) as caught:
        call()
    assert {warning.filename for warning in caught} == {__file__}
