from ci import step_revisions


def test_no_step_has_changed_without_a_word_on_its_revision():
    """If this fails, run `python -m ci.step_revisions`."""
    before, now = step_revisions.recorded(), step_revisions.current()
    assert step_revisions.unraised(before, now) == {}
    assert now == before


def test_a_changed_helper_counts_until_the_revision_is_raised():
    before = {"Wheel": {"revision": 1, "code": {"wheel": "a", "helper": "b"}}}
    changed = {"revision": 1, "code": {"wheel": "a", "helper": "c"}}
    assert step_revisions.unraised(before, {"Wheel": changed}) == {"Wheel": ["helper"]}
    assert step_revisions.unraised(before, {"Wheel": changed | {"revision": 2}}) == {}
