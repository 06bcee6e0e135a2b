import moorage


def test_a_failure_in_json_has_the_code_of_its_reason(read):
    workload = read("""
        nodes: [{name: n1, cpu: 1}]
        jobs:
          - {name: slow, runtime: 10, time_limit: 5}
          - {name: next, runtime: 1, after: slow}
          - {name: wide, runtime: 1, cpu: 2}
    """)
    failures = moorage.simulate(workload).to_dict()["failures"]
    codes = {each["name"]: each["reason_code"] for each in failures}
    assert codes == {"slow": "timed_out", "next": "dependency", "wide": "resources"}
    assert all(isinstance(each["reason"], str) for each in failures)
