"""Tables as people save them give the same numbers, or a message that says what to do."""

import re

import pytest

from derivs import InputError
from derivs.tables import Notation, files, read_table

CLEAN = "dose,größe,sick\n0.5,1200,yes\n-1.25,980,no\n3,15000,no\n"
X, Y = [[0.5, 1200], [-1.25, 980], [3, 15000]], [True, False, False]


@pytest.fixture
def read(tmp_path):
    def read(content, target="sick", **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, target, **options)

    return read


def quote_cells(text):
    return re.sub(r"[^,\n]+", r'"\g<0>"', text)


SEMICOLONS = CLEAN.replace(",", ";")
GERMAN = SEMICOLONS.replace(".", ",")
EQUIVALENT = {
    "clean": (CLEAN, {}),
    "semicolons": (SEMICOLONS, {}),
    "tabs": (CLEAN.replace(",", "\t"), {}),
    "decimal commas": (GERMAN, {}),
    "quoted decimal commas": (quote_cells(CLEAN).replace(".", ","), {}),
    "byte-order mark": ("\ufeff" + quote_cells(CLEAN), {}),
    "CRLF": (CLEAN.replace("\n", "\r\n"), {}),
    "CR": (CLEAN.replace("\n", "\r"), {}),
    "empty rows": ("\n" + CLEAN.replace("\n", "\n\n,,\n  \n"), {}),
    "title": ('Who gets sick, and why: the 5" trial\n,,\n' + CLEAN, {}),
    "spaces": (CLEAN.replace(",", " , "), {}),
    "trailing separators": (CLEAN.replace("\n", ",\n"), {}),
    "trailing separators in rows only": (CLEAN.replace("o\n", "o,\n").replace("s\n", "s,\n"), {}),
    "minus sign": (GERMAN.replace("-", "−"), {}),
    "capitals": (CLEAN.replace("sick", "Sick").replace("0,no\n3", "0,No\n3"), {}),
    "accents typed two ways": (CLEAN.replace("0,no\n3", "0,n\xe3o\n3").replace("no", "na\u0303o"), {}),
    "0 and 1": (CLEAN.replace("yes", "1.0").replace("no", "0"), {}),
    "true and false": (CLEAN.replace("yes", "TRUE").replace("no", "FALSE"), {}),
    "chosen label": (CLEAN.replace("yes", "ill").replace("no", "well"), {"positive": "ILL"}),
    "ignored": (CLEAN.replace("\n", ',"1,5"\n'), {"ignore": ["1,5"]}),
    "Windows encoding": (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    "UTF-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "thousands points": (GERMAN.replace("1200", "1.200"), {"notation": Notation(",", ".")}),
    "thousands spaces": (GERMAN.replace("1200", "1\u202f200"), {"notation": Notation(",", " ")}),
}


@pytest.mark.parametrize("form", EQUIVALENT)
def test_read_table_accepts_equivalent_files(read, form):
    content, options = EQUIVALENT[form]
    table = read(content, **options)
    assert (table.names, table.X.tolist(), table.y.tolist()) == (["dose", "größe"], X, Y)


def test_read_table_accepts_multiline_header(read):
    content = CLEAN.replace("größe", '"größe\nin mm"').replace("sick", '"is\r\nmüde"')
    table = read(content, target="is mu\u0308de")
    assert (table.names, table.X.tolist(), table.y.tolist()) == (["dose", "größe in mm"], X, Y)
    with pytest.raises(InputError, match="row 3 of column 'größe in mm' is empty"):
        read(content.replace("980", ""), target="is müde")


def test_read_table_accepts_long_header(read):
    names = [letter * 70_000 for letter in "ab"]
    assert read(SEMICOLONS.replace("dose;größe", ";".join(names))).names == names


def test_read_table_encodes_categories(read):
    table = read("sex,ward,sick\nM,1.1,1\nf,1.10,0\nF,2,0\n", categorical=["ward"])
    assert table.names == ["sex=M", "ward=1.10", "ward=2"]
    assert table.X.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
    assert table.classes == ("0", "1")


def test_read_table_moves_unit_into_name(read):
    table = read("seen;fee;sick\n80%;-$3;1\n62,5 %;$4,5;0\n")
    assert (table.names, table.X.tolist()) == (["seen (%)", "fee ($)"], [[80, -3], [62.5, 4.5]])


@pytest.mark.parametrize("extra", ["", "−1,1\n"], ids=["numeric column", "text column"])
def test_read_table_rounds_numbers_correctly(read, extra):
    cells = ["0.00000000000000000012345678", "0.1234567890123456789", "123456789012345678901234567890"]
    table = read("x,sick\n" + "".join(f"{cell},{i % 2}\n" for i, cell in enumerate(cells)) + extra)
    assert table.X[:3, 0].tolist() == [float(cell) for cell in cells]


def test_read_table_accepts_digit_groups(read):
    table = read("x;sick\n1,234,567.5;1\n12,34,567;0\n1234;0\n", notation=Notation(".", ","))
    assert table.X[:, 0].tolist() == [1234567.5, 1234567, 1234]


@pytest.mark.parametrize(
    ("labels", "positive", "classes"),
    [
        ("+1 -1 +1", None, ("-1", "+1")),
        ("+1 -1 +1", "+1", ("-1", "+1")),
        ("+1 -1 1.0", "1", ("-1", "+1")),
        ("-1 +1 -1", "-1", ("+1", "-1")),
        ("1.0 0.0 1.0", "1.0", ("0.0", "1.0")),
        ("01 02 01", "01", ("02", "01")),
        ("10 9 10", None, ("9", "10")),
        ("TRUE FALSE true", "true", ("FALSE", "TRUE")),
    ],
)
def test_read_table_keeps_label_spelling(read, labels, positive, classes):
    table = read("x,sick\n" + "".join(f"1,{label}\n" for label in labels.split()), positive=positive)
    assert (table.classes, table.y.tolist()) == (classes, [True, False, True])


REJECTED = [
    *(
        (f"x;sick\n2.000;1\n{cell};0\n", {"notation": Notation(",", ".")}, f"row 3 .* '{cell}'")
        for cell in ("1.5", "1.50", "0.500", "1234.567", "1.2345", "1..000", "1,000.5")
    ),
    ("x;sick\n80%;1\n0.6;0\n", {}, "'80%', which is not a finite number. Write just a number"),
    ("x;sick\n$8;1\n€6;0\n", {}, r"'\$8' .* Write just a number"),
    ("x;sick\n980 €;1\n2.500 €;0\n", {}, r"'2.500 €', .* --decimal \. or --thousands"),
    ("x;sick\n" + "".join(f"{i} kg;{i % 2}\n" for i in range(101)), {}, "no word or unit, or leave"),
    ("x;sick\n1,250;1\n2,500;0\n", {}, "row 2 .* '1,250' .* --decimal , or --thousands ,"),
    ("x;sick\n980;1\n2.500;0\n", {}, r"row 3 .* '2.500', .* --decimal \. or --thousands \."),
    (GERMAN.replace("1200", "1.200"), {}, "row 2 of column 'größe' holds '1.200', .* --thousands"),
    ("x;sick\n" + "1;0\n" * 20_000 + "1,5;1\n", {}, "row 20002 .* --decimal"),
    ("Title\n\n" + CLEAN.replace("980", ""), {}, "row 5 of column 'größe' is empty.* --ignore"),
    (CLEAN.replace("980", "N/A"), {}, "row 3 .* a missing value"),
    (CLEAN.replace("980", "inf"), {}, "row 3 .* not a finite number"),
    (CLEAN.replace("980", "about 980"), {}, "row 3 .* 'about 980'"),
    ("x,sick\n1,0\nlow,1\n", {}, "row 3 .* 'low'"),
    (CLEAN.replace("yes", "?"), {}, "row 2 .* a missing label"),
    (CLEAN + "1,2\n", {}, "row 5 of column 'sick' is empty"),
    (CLEAN + "1,2,no,4\n", {}, "do not match its header"),
    (CLEAN.replace(".", ","), {}, "do not match its header"),
    (CLEAN + '1,"2,no\n', {}, "do not match its header"),
    (CLEAN + "1,2,maybe\n", {}, r"3 different labels \('maybe', 'no', 'yes'\)"),
    (CLEAN.replace("yes", "no"), {}, "only one label"),
    (CLEAN, {"positive": "1"}, "--positive one of 'no', 'yes'"),
    (CLEAN, {"target": "sik"}, "Did you mean 'sick'"),
    (CLEAN, {"ignore": ["sick"]}, "no feature column is named 'sick'"),
    (CLEAN, {"ignore": ["dose", "größe"]}, "at least one feature"),
    (CLEAN, {"encoding": "klingon"}, "not a text encoding"),
    (CLEAN.replace("dose", "größe"), {}, "2 columns are named 'größe'"),
    (CLEAN.encode("cp1252"), {}, "--encoding cp1252"),
    (",x,sick\n0,1,0\n1,2,1\n", {}, "has no name.* --ignore 'column 1'"),
    ("town,sick\nUlm,0\nRome,1\nOslo,1\n", {}, "--categorical town, or .* --ignore town"),
    ("id,sick\n" + "".join(f"p{i},{i % 2}\n" for i in range(101)), {}, "101 categories"),
    ("x," * 10_000 + "sick\n", {}, "over 10,000 columns"),
    ("dose,sick\n", {}, "no rows"),
    ("", {}, "no table"),
]


@pytest.mark.parametrize(("content", "options", "message"), REJECTED, ids=[case[2] for case in REJECTED])
def test_read_table_rejects_ambiguous_or_invalid_files(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_read_table_rejects_large_file_before_reading(read, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="Pass arrays"):
        read(b"\xff" * 11)
