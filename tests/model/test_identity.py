import pytest

from moorage.model.identity import PartId, SubmissionId


@pytest.mark.parametrize(
    ("text", "identity"),
    [
        ("train", PartId("train")),
        ("sweep[0]", PartId("sweep", index=0)),
        ("a[1][2]", PartId("a[1]", index=2)),
        ("a[b]", PartId("a[b]")),
        ("flow/step[1]", PartId("flow", "step[1]")),
        ("flow/7", PartId("flow", "7")),
        ("12:web/main/3", PartId("12:web", "main", 3)),
    ],
)
def test_a_part_and_its_text_give_each_other(text, identity):
    assert (PartId.parse(text), str(identity)) == (identity, text)


def test_a_part_includes_itself_and_what_lies_within_it():
    names = ["web", "web/main", "web/main/0", "web/main/1", "web/side/0", "website"]

    def within(name):
        return [each for each in names if PartId.parse(name).includes(PartId.parse(each))]

    assert within("web") == names[:-1]
    assert within("web/main") == names[1:4]
    assert within("web/main/0") == ["web/main/0"]


def test_a_submissions_name_may_hold_a_colon():
    assert SubmissionId.parse("12:a:b") == SubmissionId(12, "a:b")
    assert str(SubmissionId(12, "a:b")) == "12:a:b"
