import json

import pytest

from wattshed import InvalidRequest
from wattshed_services.files.loading import load_facility

TEAMS = """\
nodes:
  - &n {name: n1, gpus: {count: 8}}
  - {<<: *n, name: n2}
Facility:
  teams:
    first: {weight: 2}
    Second:
      weight: 1
"""


@pytest.mark.parametrize(
    ("more", "error"),
    [
        ("      guarante: {gpus: 8}", "line 9: facility.teams.Second: .*did you mean guarantee"),
        ("      Max-Priority: high", "line 9: .*max_priority: got 'high'; give a whole number"),
        ("      limit:\n        gpus: 8\n        watts: lots", "line 11: .*write it like 700"),
        ("      limit:\n        gpus:\n          H100: -1", "line 11: .*out of range"),
        ("      limit: 8", "line 9: .*give keys with values"),
        ("      limit: {gpus: 8}\n      guarantee: {gpus: 9}", "line 10: .*guarantee"),
        ("    third: {weight: 0}", "line 9: facility.teams.third: weight: 0"),
    ],
)
def test_a_bad_team_is_told_with_its_line(tmp_path, more, error):
    (tmp_path / "f.yaml").write_text(TEAMS + more)
    with pytest.raises(InvalidRequest, match=f"f.yaml: {error}"):
        load_facility(tmp_path / "f.yaml")


def test_json_has_lines_too_and_toml_has_the_path_alone(tmp_path):
    teams = {"facility": {"teams": {"a": {}, "b": {"weight": "x"}}}}
    (tmp_path / "f.json").write_text(json.dumps(teams, indent="\t"))
    (tmp_path / "f.toml").write_text('[facility.teams.b]\nweight = "x"')
    for name, start in (("f.json", "f.json: line 6"), ("f.toml", "f.toml")):
        with pytest.raises(InvalidRequest, match=f"{start}: facility.teams.b.weight: got 'x'"):
            load_facility(tmp_path / name)
