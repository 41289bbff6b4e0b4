import contextlib
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from wattshed import InvalidRequest, limits
from wattshed._input.text import read_text
from wattshed_services.files.documents import parse_document, read_document

PIECES = [
    *"[]{}:,-=.#\"'\\\n\t ?|>!%a1\x85\ud800",
    *("&x ", "*x", "<<: ", "---\n", "a: ", "- ", "a = ", "!!set ", "\\ud800", "null", "0x"),
]
WORDS = st.text(st.characters(exclude_categories=["Cs"]), max_size=8)
TREES = st.recursive(
    WORDS,
    lambda tree: st.lists(tree, max_size=3) | st.dictionaries(WORDS, tree, max_size=3),
    max_leaves=10,
)


def alias_bomb(leaf, width, depth):
    levels = (f"a{i + 1}: &a{i + 1} [{', '.join([f'*a{i}'] * width)}]" for i in range(depth))
    return "\n".join([f"a0: &a0 {leaf}", *levels])


@pytest.mark.parametrize("suffix", [".yaml", ".json", ".toml", ""])
@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_any_text_is_plain_data_or_refused(suffix, text):
    with contextlib.suppress(InvalidRequest):
        json.dumps(parse_document(text, suffix), default=str)


@given(st.lists(TREES, min_size=1, max_size=3))
def test_what_other_libraries_write_reads_back(tree):
    assert parse_document(yaml.safe_dump(tree), ".yaml") == tree
    assert parse_document(json.dumps({"a": tree}, indent="\t")) == {"a": tree}


# Unchecked, most of these would run for hours or take all memory.
BOMBS = {
    "deep yaml": (".yaml", "[" * 1_000_000, "nest"),
    "deep yaml blocks": (".yaml", "- " * 1_000_000, "nested"),
    "deep json": (".json", "[" * 1_000_000, "nested"),
    "just too deep": (".json", "[" * 34 + "]" * 34, "nested"),
    "deep toml": (".toml", "a = " + "[" * 1_000_000, "nested"),
    "dotted toml key": (".toml", "a." * 1_000_000 + "a = 1", "nested"),
    "dotted inline key": (".toml", "a = {" + '"a" . ' * 1_000_000 + "a = 1}", "nested"),
    "deep by aliases": (".yaml", alias_bomb("x", 1, 1_500), "nested"),
    "billion laughs": (".yaml", alias_bomb("x", 10, 9), "aliases expand"),
    "long laughs": (".yaml", alias_bomb("x" * 1_000_000, 10, 5), "aliases expand"),
    "alias of itself": (".yaml", "&a [*a]", "no anchor above"),
    "long json number": (".json", "9" * 1_000_000, "too many digits"),
    "long toml number": (".toml", "a = " + "9" * 1_000_000, "too many digits"),
    "directives": (".yaml", "".join(f"%TAG !t{i}! x\n" for i in range(1_000)), "%TAG lines"),
    "blank lines": ("", "\n" * 1_000_000 + "[", "not valid YAML"),
}


@pytest.mark.parametrize(("suffix", "text", "cause"), BOMBS.values(), ids=BOMBS)
def test_a_bomb_is_refused(suffix, text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        parse_document(text, suffix)


@pytest.mark.parametrize(
    ("limit", "suffix", "within", "past"),
    [
        ("YAML_VALUES", ".yaml", "[a, b, c]", "[a, b, c, d]"),
        ("FILE_VALUES", ".json", "[1, 2, 3, 4]", "[1, 2, 3, 4, 5]"),
        ("TOML_VALUES", ".toml", "a = [1, 2]", "a = [1, 2, 3]"),
        ("TOML_CHARACTERS", ".toml", "a=12", "a=123"),
        ("TOML_KEY_PARTS", ".toml", "a.b.c.'d.e' = [1.5]", "a.b.c.d.e = 1"),
        ("FILE_MAPPINGS", ".yaml", "[&a {b: {}}, *a]", "[&a {b: {}}, *a, {}]"),
        ("FILE_MAPPINGS", ".json", "[{}, {}, {}, {}]", "[{}, {}, {}, {}, {}]"),
        ("FILE_MAPPINGS", ".toml", "[a.b]\nc.d = {}", "[a.b]\nc.d.e = {}"),
    ],
)
def test_a_file_may_reach_a_limit_and_is_told_it_when_past(
    monkeypatch, limit, suffix, within, past
):
    monkeypatch.setattr(limits, limit, 4)
    assert parse_document(within, suffix)
    with pytest.raises(InvalidRequest, match="over 4 "):
        parse_document(past, suffix)


def test_a_file_past_a_limit_is_refused_before_its_end_is_parsed(monkeypatch):
    monkeypatch.setattr(limits, "YAML_VALUES", 100)
    with pytest.raises(InvalidRequest, match="over 100 keys and values"):
        parse_document("- a\n" * 1000 + "}", ".yaml")


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("{room: Süd, pdu: a1,b1, rack: r1}", {"room": "Süd", "pdu": "a1,b1", "rack": "r1"}),
        ("{llmgw.io/PDU: 1, 2, '3'}", {"llmgw.io/PDU": "1,2,3"}),
        ("{gpu-models: A100, RTX 4090}", {"gpu-models": "A100,RTX 4090"}),
        ("\ufeff{é😀: x, pdu: a, b: , c : ~,}", {"é😀": "x", "pdu": "a", "b": None, "c": None}),
        (
            "{cpu_core_watts: 3.125, watts: 412.125}",
            {"cpu_core_watts": "3.125", "watts": "412.125"},
        ),
    ],
)
def test_an_unquoted_comma_in_braces_loses_no_item_of_a_list(text, data):
    assert parse_document(text, ".yaml") == data


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{cap_watts: 9,500}", "the comma splits cap_watts: 9,500 in two"),
        ("{cap_watts: 9,5 kW}", "the comma splits cap_watts: 9,5 kW in two"),
        ("{selector: {pool: a,b}}", 'quote the whole, as in "a,b"'),
        ("{rack: r1, spare}", "leaves 'spare' as a key with no value"),
        ("{pdu: a1, rack}", "leaves 'rack' as a key with no value"),
        ("{pdu: a1, rack r1}", "leaves 'rack r1' as a key with no value"),
        ("{pdu: a1, rack:r1}", "a space after the colon"),
        ("{rack=r1}", "'rack=r1' has no value"),
        ("base_watts: 1.250", "base_watts: '1.250' could be 1250 W or about 1 W"),
        ("Cap Watts: 15.000 W", "could be 15000 W"),
    ],
)
def test_yaml_that_would_silently_mean_something_else_is_refused(text, cause):
    with pytest.raises(InvalidRequest, match=f"line 2: .*{cause}"):
        parse_document(f"# first\n{text}", ".yaml")


def test_yaml_leaves_names_as_they_are_written():
    assert parse_document("[07, no, 1.10, 1e3, 12:30, ~, '~']", ".yaml") == [
        *("07", "no", "1.10", "1e3", "12:30", None, "~")
    ]


def test_a_yaml_merge_yields_to_own_keys_and_to_earlier_merges():
    text = "[&a {x: a, y: a}, &b {y: b, z: b}, {<<: [*a, *b], x: own}]"
    assert parse_document(text, ".yaml")[2] == {"x": "own", "y": "a", "z": "b"}


def test_several_yaml_documents_are_one_list():
    assert parse_document("---\na: 1\n---\n- b: 2\n---\n") == [{"a": "1"}, {"b": "2"}]


@pytest.mark.parametrize(
    ("text", "data"),
    [
        ("# note\n\n[a]\nb = 1\n", {"a": {"b": 1}}),
        ("a: |\n  b = 1\n", {"a": "b = 1\n"}),
        ('{"a": "\\ud83d\\ude00"}', {"a": "😀"}),
    ],
)
def test_with_no_ending_the_content_tells_the_format(text, data):
    assert parse_document(text) == data


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("f.yaml", b"a: 1\nb: 2\na: 3\n", "'a' is given twice"),
        ("f.json", b'{"a": 1, "a": 2}', "'a' is given twice"),
        ("f.yaml", b"a:\n\tb: 1\n", "line 2: .*indent with spaces"),
        ("f.yaml", b"```yaml\na: 1\n```\n", "remove the lines with ```"),
        ("f.toml", "a =\xa01".encode(), "no-break spaces"),
        ("f.json", "{\u201ca\u201d: 1}".encode(), "curly quotes"),
        ("f.json", b"// note\n{}", "JSON has no comments"),
        ("f.json", b'{"a": 1,\n}', "remove the comma"),
        ("f.yaml", b"# nothing\n", "is empty"),
        ("f.yaml", b"PK\3\4\0\0", "is not text"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidRequest, match=f"{name}: .*{cause}"):
        read_document(tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends_make_no_difference(tmp_path, encoding, end):
    (tmp_path / "f").write_bytes(f"room: Süd{end}row: b{end}".encode(encoding))
    assert read_text(tmp_path / "f") == "room: Süd\nrow: b\n"


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "f").open("wb") as file:
        file.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(InvalidRequest, match="over 64 MiB"):
        read_text(tmp_path / "f")
