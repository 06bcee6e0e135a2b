import pytest

from moorage.model.resources import Resources

VERSION_2 = """
<?xml version="1.0" encoding="ISO-8859-1"?>
<!-- <platform> -->
<adag xmlns="http://pegasus.isi.edu/schema/DAX" name="test">
  <job id="A" name="żółć" runtime="1.5">
    <uses file="x" link="output" size="10"/><uses file="y" link="output" size="200"/>
  </job>
  <job id="B" runtime="2"><uses file="x" link="input" size="11"/></job>
  <child ref="B"><parent ref="A"/></child>
</adag>"""


def test_of_a_files_several_sizes_its_writers_counts(read):
    assert read.edges(VERSION_2) == {("A", "B"): 10}
    assert read(VERSION_2).workflows[0].name == "given"


def test_version_3_keeps_its_figures_in_profiles(read):
    text = """<d:adag xmlns:d="x" name="diamond"><d:job id="A">
      <d:profile namespace="pegasus" key="runtime"> 30 </d:profile>
      <d:profile namespace="pegasus" key="cores">2</d:profile>
      <d:profile namespace="pegasus" key="memory">3</d:profile>
      <d:profile namespace="env" key="runtime">java</d:profile>
      <d:uses name="x" link="output"/></d:job></d:adag>"""
    step = read.tasks(text)["A"].step
    assert (step.runtime, step.request) == (30, Resources(2000, 3 * 2**20))
    assert read.warnings == "given.txt:6: no size is given for 1 output file: taken as empty."


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        (' runtime="2"', "", ':8: task "B" has no runtime'),
        ('"1.5"', '"1e99"', ':5: task "A" has runtime "1e99", which is too large'),
        ('"200"', '"-200"', ':6: task "A" has a file "y" of size "-200", which is negative'),
        ('parent ref="A"', 'parent ref="Z"', ':9: task "B" has the parent "Z"'),
        ("</adag>", '<child ref="A"><parent ref="B"/></child></adag>', "A waits for B waits"),
        ('job id="B"', "job", ":8: <job> has no id"),
        ("</adag>", "", ":10: this is not valid XML"),
        ("<!--", '<!DOCTYPE adag [<!ENTITY a "b">]><!--', ":3: declares an entity"),
        ("</adag>", "<a>" * 99, "nested more than"),
    ],
)
def test_an_error_is_reported_with_its_line(read, old, new, fault):
    assert fault in read.fault(VERSION_2.replace(old, new))


def test_a_dtd_is_not_read(read, tmp_path):
    dtd = tmp_path / "dax.dtd"
    dtd.write_text('<!ATTLIST job runtime CDATA "5">')
    text = f'<!DOCTYPE adag SYSTEM "{dtd.as_uri()}"><adag><job id="A"/></adag>'
    assert "has no runtime" in read.fault(text)
