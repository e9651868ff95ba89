"""CSV files as spreadsheets save them."""

import json

import pytest

from tests.support.transfer import command

CLEAN = 'id,name,total,zip,paid,to.city\r\n1,"Åse, Jr",1234.5,0150,true,Oslo\r\n2,Bo,7,9008,false,\r\n'
EXPECTED = {
    "orders/1": {"id": 1, "name": "Åse, Jr", "total": 1234.5, "zip": "0150", "paid": True, "to": {"city": "Oslo"}},
    "orders/2": {"id": 2, "name": "Bo", "total": 7.0, "zip": "9008", "paid": False},
}


@pytest.fixture
def load(server, project, tmp_path):
    """Returns what it printed, and the documents as JSON text, in which 7.0 is not 7."""

    def load(content, *flags, fails=False, name="in.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        printed = command(
            server, "import", tmp_path / name, "--collection", "orders", *flags, "--project", project, fails=fails
        )
        found = json.loads(command(server, "query", "orders", "--json", "--project", project))
        assert not (fails and found)
        return printed, json.dumps({each["path"]: each["data"] for each in found}, sort_keys=True)

    return load


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (CLEAN, []),
        ("\ufeff" + CLEAN.replace("\r\n", "\r"), []),
        (CLEAN.replace("true", "TRUE").replace("1234.5", '"1,234.50"'), []),
        ("\n,,,\n" + CLEAN.replace("\r\n", ",,\n,,,\n"), []),
        (CLEAN.replace("id,name,", "id , name,").replace(",7,", ", 7 ,").removesuffix(",\r\n"), []),
        (CLEAN.replace(",", ";").replace("; Jr", ", Jr").replace("1234.5", "1.234,5"), []),
        ("sep=;\r\n" + CLEAN.replace(",", ";").replace("; Jr", ", Jr"), []),
        (CLEAN.replace("1234.5", '"1234,5"'), ["--decimal", ","]),
        (CLEAN.replace(",", ", ").replace(",  Jr", ", Jr"), []),
        (CLEAN + "Total,,1241.5,,,\r\n", []),
        (CLEAN + ",Grand total:,1241.50,,2,\r\n,,,\r\n", []),
        (CLEAN + ',,"1,241.5",,,', []),
        ((CLEAN + "Summe,,1241.5").replace(",", ";").replace("; Jr", ", Jr").replace(".5", ",5"), []),
        (CLEAN.encode("cp1252"), ["--encoding", "cp1252"]),
        (CLEAN.replace(",", "\t").replace("\t Jr", ", Jr").encode("utf-16"), ["--encoding", "utf-16"]),
    ],
)
def test_each_way_of_saving_gives_the_same_documents(load, content, flags):
    assert load(content, "--id", "id", *flags)[1] == json.dumps(EXPECTED, sort_keys=True)


def test_what_only_looks_like_a_number_or_a_date_stays_text_unless_it_is_declared(load):
    content = "a,b,c,d,e,f\n12E3,+4755,01/02/2024,2024-02-01,1,12\n1,1,01/03/2024,2024-03-01,n/a,13\n"
    printed, found = load(content, "--id", "f", "--type", "d=timestamp", "--type", "f=text")
    date = {"__timestamp__": "2024-02-01T00:00:00Z"}
    assert json.loads(found)["orders/12"] == {
        "a": "12E3",
        "b": "+4755",
        "c": "01/02/2024",
        "d": date,
        "e": "1",
        "f": "12",
    }
    assert "text, since line 3 has 'n/a'" in printed


@pytest.mark.parametrize(
    ("content", "flags", "count"),
    [
        ("name,n\na,$1\nb,$2\nTotal,$3\n", [], 2),
        ("name,n\na,1\nb,2\nTotal,3\n", ["--keep-total"], 3),
        ("name,n\nShell,1\nBP,2\nTotal,4\n", [], 3),
        ("name,n\na,1\nb,2\nc,3\n", [], 3),
        ("name,n\na,1\n,2\n,3\n", [], 3),
        ("name,n\na,1\n,1\n", [], 2),
        ("n\n1\n2\n3\n", [], 3),
        ("name,n\nTotal,3\n", [], 1),
    ],
)
def test_only_a_total_that_adds_up_is_left_out(load, content, flags, count):
    printed, found = load(content, *flags)
    assert (len(json.loads(found)), "Left out line 4" in printed) == (count, count < content.count("\n") - 1)


def test_each_way_of_writing_a_negative_number(load):
    found = json.loads(load("n\n-2.5\n−2.5\n(2.5)\n2.5-\n－２．５\n")[1])
    assert list(found.values()) == [{"n": -2.5}] * 5


def test_rows_without_ids_are_all_kept_and_importing_again_adds_none(load):
    assert len(json.loads(once := load("n\n1\n1\n")[1])) == 2
    assert load("n\n1\n1\n")[1] == once


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "in.csv:1: the file is empty"),
        ('id,n\n1,"1,234"\n', "in.csv:2: '1,234' can be read in two ways"),
        ("id;n\n1;1.234\n", "in.csv:2: '1.234' can be read in two ways"),
        ('id,n\n1,"1,2"\n', "in.csv:2: '1,2' can be read in two ways"),
        ("Report,\nid,n\n1,2\n", "no column is headed 'id'"),
        ("id\n1,2\n", "in.csv:2: '2' is in a column with no heading"),
        ("id,n,n\n1,2,3\n", "two columns are headed 'n'"),
        ('id,n\n1,"a\nb"\n1,c\n', "in.csv:4: an earlier row is 'orders/1' too"),
        ("id,n\n1,2\n,3\n", "in.csv:3: '' in id cannot be"),
        ('id,n\n1,2\n2,"cut', "in.csv:3: this is not valid CSV"),
        ("id,a,a.b\n1,2,3\n", "both give that field"),
        ("id,__x__\n1,2\n", "in.csv:2: "),
        ("id,__deleted__\n1,true\n", "is a deletion"),
        ("id,n\n1,é\n".encode("cp1252"), "--encoding cp1252"),
    ],
)
def test_mistakes_name_their_line_and_nothing_is_written(load, content, message):
    assert message in load(content, "--id", "id", fails=True)[0]


def test_other_tables_are_refused(load):
    assert "Save the table as .csv" in load(b"PK", name="in.xlsx", fails=True)[0]


def test_standard_input(server, project):
    arguments = ["import", "-", "--format", "csv", "--collection", "orders", "--project", project]
    assert "Imported 2 documents" in command(server, *arguments, input=CLEAN)
    assert "Error: INVALID_ARGUMENT: -:2: " in command(server, *arguments, input="a\n1,2\n", fails=True)
