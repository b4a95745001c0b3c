from hypothesis import given
from hypothesis import strategies as st

from splitcheck.stages.remedies.fewest import culprit, fewest


@given(st.sets(st.integers(0, 39)))
def test_it_keeps_just_what_is_needed_and_asks_nothing_twice(needed):
    asked = []

    def serves(rest):
        asked.append(tuple(rest))
        return needed <= set(rest)

    assert fewest(range(40), serves) == sorted(needed)
    assert len(set(asked)) == len(asked) <= 1 + 12 * len(needed)


def test_of_two_that_serve_the_earlier_stays():
    assert fewest("abcd", lambda rest: "b" in rest or "d" in rest) == ["b"]


@given(st.lists(st.booleans(), max_size=12))
def test_whatever_the_answers_the_result_was_seen_to_serve(answers):
    served = [list(range(9))]

    def serves(rest):
        if answers and answers.pop():
            served.append(rest)
        return served[-1] is rest

    assert fewest(range(9), serves) == served[-1]


def test_the_culprit_is_the_last_of_those_that_fail_together():
    def attempt(some):
        if {"b", "d"} <= set(some):
            raise ValueError("".join(some))

    found, why = culprit(list("abcde"), attempt, ValueError, ValueError("abcde"))
    assert (found, str(why)) == ("d", "bd")
