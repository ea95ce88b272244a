"""How a plan repeats the choices of a rehearsal."""

from samebits.precedents import Precedent, Sizes, chosen, fixed_factor, least, quickest, varies, wanted

REHEARSED = Sizes([17, 257], [258, 257, 17, 5])


def test_choices_of_one_name_are_repeated_in_order_where_they_fit():
    precedent = Precedent()
    with precedent.followed(REHEARSED):
        assert [chosen("tile", each) for each in (64, 16)] == [64, 16]
    with precedent.followed():
        assert [chosen("tile", 1), chosen("other", 2), chosen("tile", 3)] == [64, 2, 16]
    with precedent.followed():
        assert [chosen("tile", 8, most.__ge__) for most in (20, 10)] == [16, 8]
    assert chosen("tile", 1) == 1


def test_only_a_rehearsal_withdraws_what_is_not_valid():
    precedent = Precedent()

    def aligns(is_valid, rehearsed=None):
        with precedent.followed(rehearsed):
            return wanted("aligned", True, is_valid=is_valid)

    assert [aligns(True, REHEARSED), aligns(False), aligns(True)] == [True, False, True]
    assert [aligns(False, REHEARSED), aligns(True)] == [False, False]


def test_a_rehearsal_takes_a_whole_family_and_a_plan_its_quickest():
    precedent = Precedent()
    with precedent.followed(REHEARSED):
        assert list(quickest("tile", [16, 128], abs)) == [16, 128]
    with precedent.followed():
        assert list(quickest("tile", [16, 96, 128], lambda tile: abs(tile - 100))) == [128]


def test_only_a_rehearsal_knows_what_varies():
    with Precedent().followed(REHEARSED):
        assert list(map(varies, (17 * 257 * 768, 258, 5, 768, 10))) == [True, True, True, False, False]
        assert (fixed_factor(257 * 768), least(17 * 257 * 768), least(768)) == (768, 4 * 768, 768)
    assert (varies(257), least(257)) == (False, 257)
