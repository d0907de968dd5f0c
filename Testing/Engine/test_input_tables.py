"""Landmark files and tables, as programs save them and people type them."""

import csv
import datetime
import io
import json

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lungreg import Grid, InputError
from lungreg.io.points import Points, load_point_pairs, load_points, write_points
from lungreg.io.tables import read_table, table_text, write_table

LPS = np.array([[1.5, -20.25, 300], [-4, 5.5, -6.75]])
GRID = Grid((9, 9, 9), (0.5, 0.25, 3), (1, -21, 0), np.diag([1, 1, -1]))


@pytest.fixture
def saved(tmp_path):
    def save(text, name="points.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def markups(*points, **fields):
    return json.dumps({"markups": [{"controlPoints": list(points), **fields}]})


def transformix(*points):
    others = "InputIndex = [ 1 2 3 ]\t; InputPoint = [ 9.0 9.0 9.0 ]\t; OutputIndexFixed = [ 4 5 6 ]"
    return "".join(
        f"Point\t{n}\t; {others}\t; OutputPoint = [ {x:f} {y:f} {z:f} ]\t; Deformation = [ 7.0 7.0 7.0 ]\n"
        for n, (x, y, z) in enumerate(points)
    )


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        sheet.sheet_state = "hidden" if title == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "text",
    [
        "l,p,s\n1.5,-20.25,300\n-4,5.5,-6.75\n",
        "\ufeffL;P;S\r\n1,5;-20,25;300\r\n-4;5,5;-6,75\r\n;;\r\n",
        'l,p,s\n"1,5","-20,25",300\n-4,"5,5","-6,75"',
        "sep=;\nLandmarks, case 7; 2 points\n\nname;S (mm);R (mm);A (mm);note\nä;300;-1,5;20,25;ok\nb;-6,75;4;-5,5",
        "l\tp\ts\r1.5\t−20.25\t3e2\r\r-4\t+5.5\t-6.75",
        "l p s\n  1,5   -20,25  300\n# the second\n-4 5,5 -6,75",
        "l, p, s,\n1.5, -20.25, 300,\n-4, 5.5, -6.75,",
        "x (RAS),y (RAS),z (RAS)\n-1.5,20.25,300\n4,-5.5,-6.75",
        "# CoordinateSystem = 0\n# columns = id,x,y,z,ow\n1,-1.5,20.25,300,0,0\n2,4,-5.5,-6.75,0,0",
        "# frame: LPS\nA 1.5 -20.25 300\nMean -4 5.5 -6.75",
        "label,l,p,s\nTotal,1.5,-20.25,300\nSum,-4,5.5,-6.75",
        "label,l,p,s\n,mm,mm,mm\n#1-a,1.5,-20.25,300\n#N/A,-4,5.5,-6.75\nTotal,-2.5,-14.75,293.25",
        'l,p,s,note\n1.5,-20.25,300,"see note;"\n#9.5,9,9\n-4,5.5,-6.75,"|\t"',
        "x (mm, LPS);y (mm, LPS);z (mm, LPS)\n1,5;-20,25;300\n-4;5,5;-6,75",
        transformix([1.5, -20.25, 300], [-4, 5.5, -6.75]),
        "# l p s\n1.5 -20.25 300\n-4 5.5 -6.75",
        "l p s\n1.5\t-20.25\t300\n-4\t5.5\t-6.75",
        "Landmarks with x y z in mm\nl,p,s\n1.5,-20.25,300\n-4,5.5,-6.75",
        "frame: LPS\nA, 1.5, -20.25, 300,\nB, -4, 5.5, -6.75,",
        "point\n2\n1.5 -20.25 300\n-4 5.5 -6.75",
        markups({"position": [-1.5, 20.25, 300]}, {"position": [4, -5.5, -6.75]}, coordinateSystem="RAS"),
    ],
    ids=range(21),
)
def test_every_form_gives_the_same_points(saved, text):
    np.testing.assert_array_equal(load_points(saved(text)).positions_mm, LPS)
    np.testing.assert_array_equal(load_points(saved(text), frame="ras").positions_mm, LPS)


@pytest.mark.parametrize(
    "text", ["2\t4\t3\n1\t1\t1\n", "x,y,z\n2,4,3\n1,1,1", "Case 1\n2,0 4,0 3,0\n1,0 1,0 1,0", "2, 4, 3\n1.0, 1.0, 1.0"]
)
def test_a_frame_that_the_file_does_not_name_is_asked_for(saved, text):
    file = saved(text, "case1_300_T00_xyz.txt")
    with pytest.raises(InputError, match="does not say what frame") as refusal:
        load_points(file, grid=GRID)
    assert refusal.value.option == "frame"
    firsts = {"lps": (2, 4, 3), "RAS": (-2, -4, 3), "index0": (2, -20, -9), "index1": (1.5, -20.25, -6)}
    for frame, first in firsts.items():
        np.testing.assert_array_equal(load_points(file, frame=frame, grid=GRID).positions_mm[0], first)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("i,j,k\n1,2,3", "voxel indices. Say how they count"),
        ("l,p,s\n1,5,2,5,3,5", "6 cells in line 2"),
        ("l,p,s\n1,2,3\n1,,3", "nothing in line 3"),
        ("l,p,s\n1,2,3\n1,nan,3", "'nan' in line 3"),
        ("1,2O,3\n1,2,3\n4,5,6", "'2O' in line 1"),
        ("l;p;s\n1.234;2,5;3", "a point and with a comma"),
        ("1,5,2,5,3,5", "6 columns of numbers"),
        ("l,p,s,l,p,s\n1,2,3,4,5,6", "twice"),
        ("l,p,s\n", "no points"),
        *((f"l,p,s\n1,2,3\n{error},2,3", "' in line 3") for error in ("#N/A", "#REF!", "#NV", "#¡DIV/0!", "####")),
        ("l,p,s\n1,2,3\n#N/A,#N/A,#N/A", "'#N/A' in line 3"),
        ("l,p,s\n1,2,3\n#VALUE!,,", "'#VALUE!' in line 3"),
        ("#N/A,#N/A,#N/A\n4,5,6", "'#N/A' in line 1"),
        ("nan nan nan\n4 5 6", "'nan' in line 1"),
        ("label,l,p,s\n#1,1,,3", "nothing in line 2"),
        ("#1,4,5,6\n#2,1,,3", "nothing in line 2"),
        ("0,1,2\n1.5,-20.25,300", "0, 1, 2 in line 1, which may be a point or the numbers"),
        (",0,1,2\n0,1.5,-20.25,300", "0, 1, 2 in line 1"),
        ("1\t2\t3\n120\t130\t40", "1, 2, 3 in line 1"),
        ("label,l,p,s\na,1,2,3\nb,2,2,2\nc,7,9,0\nMean,3.33,4.33,1.67", "mean of its other points in line 5"),
        ("x (cm),y (cm),z (cm)\n1,2,4", "is in cm"),
        (transformix([1, 2, 3], [4, 5, 6])[:-60], "no OutputPoint in line 2"),
        ("label,l,p,s,defined\na,0,0,0,0", "never placed"),
        ("point\n3\n1 2 3", "announces 3 points"),
        (markups({"position": [0, 0, 0], "positionStatus": "missing"}), "never placed"),
        (markups({"position": [1, 2, 3]}, coordinateUnits="um"), "millimetres"),
        ('{"markups": [', "damaged"),
    ],
)
def test_points_that_could_be_misread_are_refused(saved, text, cause):
    with pytest.raises(InputError, match=rf"points.csv\) .*{cause}"):
        load_points(saved(text), frame="lps", grid=GRID)


def test_lists_that_do_not_pair_up_are_refused(saved):
    with pytest.raises(InputError, match="has 2 points, but the second point list has 1"):
        load_point_pairs(LPS, LPS[:1])
    with pytest.raises(InputError, match="2 of its 2 points outside its scan"):
        load_point_pairs(LPS, LPS, grids=(GRID, GRID))
    with pytest.raises(InputError, match="another order"):
        load_point_pairs(Points(LPS, ("a", "b")), Points(LPS, ("b", "a")))


@pytest.mark.parametrize("suffix", [".csv", ".mrk.json", ".fcsv"])
def test_slicer_reads_our_points_and_we_read_slicers(tmp_path, suffix):
    slicer = pytest.importorskip("slicer")
    labels = ("carina, left", '肺 "2"')
    write_points(Points(LPS, labels), file := tmp_path / f"a{suffix}")
    if suffix != ".csv":  # which only the application reads
        scene = slicer.vtkMRMLScene()
        node = scene.AddNode(slicer.vtkMRMLMarkupsFiducialNode())
        kind = slicer.vtkMRMLMarkupsFiducialStorageNode if suffix == ".fcsv" else slicer.vtkMRMLMarkupsJsonStorageNode
        storage = scene.AddNode(kind())
        storage.SetFileName(str(file))
        assert storage.ReadData(node)
        np.testing.assert_allclose(node.GetNthControlPointPosition(1), LPS[1] * (-1, -1, 1))
        storage.UseRASOn()
        assert storage.WriteData(node)
        assert "RAS" in file.read_text("utf-8")
    points = load_points(file)
    np.testing.assert_array_equal(points.positions_mm, LPS)
    assert points.labels == labels


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("name", ["Müller", "é", "Åse – Øst’s", "°"])
def test_a_table_as_spreadsheets_save_it(saved, encoding, separator, name):
    rows = [
        "Cohort by patient id",
        "",
        "ID | Fixed mask|Moving",
        f'007|"a, b; {name}.nrrd"|C:\\b.nrrd',
        "||",
        "# a remark",
        "#8|c",
        "---|---",
        "```",
    ]
    records = read_table(saved("\r\n".join(rows).replace("|", separator), encoding=encoding))
    assert [(record.line, record.cells) for record in records] == [
        (4, {"id": "007", "fixed_mask": f"a, b; {name}.nrrd", "moving": "C:\\b.nrrd"}),
        (7, {"id": "#8", "fixed_mask": "c", "moving": ""}),
    ]


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        ("name,fixed\n1,a", "a.csv", "no header row with the column id"),
        ("id,fixed,Fixed\n1,a,b", "a.csv", "column fixed twice"),
        ("id,fixed\n1,a,b.nrrd", "a.csv", "more cells in line 2"),
        ('id,fixed\n1,"a\n2,b\n3,c', "a.csv", "line 2 that is never closed"),
        ("PK", "a.xlsx", "not an Excel workbook"),
        ("PK", "a.ods", "Save it as .xlsx"),
        ("id,fixed\n1,a\n#N/A,", "a.csv", "error #N/A in line 3"),
        ("\0\1\2", "a.csv", "not text"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(saved, text, name, cause):
    with pytest.raises(InputError, match=cause):
        read_table(saved(text, name))


def test_text_in_a_written_table_stays_text(tmp_path):
    names = ["=1+1", "+a", "-b", "@c", " =d", '<script>,"é"']
    write_table([{"name": name, "hu": np.float32(-950.5), "none": np.nan} for name in names], tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file)
    assert rows == [[name, "-950.5", ""] for name in ["'=1+1", "'+a", "'-b", "'@c", "' =d", '<script>,"é"']]


def test_written_numbers_have_no_noise_of_arithmetic():
    values = [5058.749999999999, 0.1 + 0.2, float(np.float32(0.1)), -0.0, 1.234567891e-9, 2.5e7, 123456789, np.int64(3)]
    written = table_text([{"value": value} for value in values]).split()[1:]
    assert written == ["5058.75", "0.3", "0.1", "0.0", "1.234568e-09", "25000000.0", "123456789", "3"]


def test_a_users_columns_pass_through_as_they_were_typed(saved):
    (record,) = read_table(saved("ID;FEV1;FEV1%;z\n7;2.5;-1+1;-1.25"), key=str)
    assert table_text([record.cells]).split() == ["ID,FEV1,FEV1%,z", "7,2.5,'-1+1,-1.25"]


def test_a_null_label_is_no_label(saved):
    points = [{"position": [1, 2, 3], "label": label} for label in (None, 0, "None")]
    assert load_points(saved(markups(*points))).labels == ("", "0", "None")


def test_columns_named_for_the_voxels_axes_are_taken_in_their_sense(saved):
    found = load_points(saved("slice,row,column\n3,4,2"), frame="index0", grid=GRID)
    np.testing.assert_array_equal(found.positions_mm, [GRID.to_mm((2, 4, 3))])


def test_points_in_a_workbook(tmp_path):
    rows = [["Case 7"], [], [None, "name", "L", "P", "S"], [None, "Mean", *LPS[0]], [None, 2, *map(str, LPS[1])]]
    points = load_points(workbook(tmp_path / "a.xlsx", notes=[["read by", 1, 2, 3]], points=rows, hidden=rows))
    np.testing.assert_array_equal(points.positions_mm, LPS)
    assert points.labels == ("Mean", "2")
    bare = workbook(tmp_path / "b.XLSX", notes=[["none"]], points=LPS.tolist())
    np.testing.assert_array_equal(load_points(bare, frame="lps").positions_mm, LPS)


@pytest.mark.parametrize(
    ("sheets", "cause"),
    [
        ({"inhale": [[*"lps"], [1, 2, 3]], "exhale": [[*"lps"], [4, 5, 6]]}, "sheets inhale, exhale"),
        ({"a": [[*"lps"], [1, 2, 3], ["#N/A"] * 3]}, "'#N/A' in line 3"),
        ({"a": [[*"lps"], [1, 2, 3], ["=A2", "=B2", "=C2"]]}, "'=A2' in line 3"),
        ({"a": [["nothing"]]}, "no points"),
    ],
)
def test_a_workbook_that_could_be_misread_is_refused(tmp_path, sheets, cause):
    with pytest.raises(InputError, match=cause):
        load_points(workbook(tmp_path / "a.xlsx", **sheets))


def test_a_workbooks_cells_read_as_they_are_shown(tmp_path):
    file = workbook(tmp_path / "a.xlsx", cases=[["ID", "fixed"], [7, "a"], [8.0], [datetime.date(2024, 1, 2), " b "]])
    book = openpyxl.load_workbook(file)
    book["cases"]["A2"].number_format = "000"
    book.save(file)
    found = [tuple(record.cells.values()) for record in read_table(file)]
    assert found == [("007", "a"), ("8", ""), ("2024-01-02", "b")]


def as_saved(rows, separator, quoting):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
    return text.getvalue()


seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)
cells = st.text(""" ,;|\t\n"'#=(1.aé€肺""", max_size=8).map(lambda text: f"x{text}".strip())
forms = {
    "separator": st.sampled_from(",;\t|"),
    "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    "titles": st.lists(st.sampled_from([[], ["Cohort 1; left, right"], ["Date", "2024-01-02"]]), max_size=3),
}


@seeded
@given(rows=st.lists(st.tuples(cells, cells, cells), min_size=1, max_size=4), **forms)
def test_any_cells_come_back_from_any_form_of_table(tmp_path_factory, rows, separator, quoting, encoding, titles):
    file = tmp_path_factory.getbasetemp() / "any.csv"
    file.write_bytes(as_saved([*titles, ["fixed", "id", "Age, years"], *rows], separator, quoting).encode(encoding))
    assert [tuple(record.cells.values()) for record in read_table(file)] == rows


@seeded
@given(
    rows=st.lists(st.tuples(cells, *[st.integers(-99_999, 99_999)] * 3), min_size=1, max_size=4),
    mark=st.sampled_from(".,"),
    order=st.permutations(range(4)) | st.none(),
    **forms,
)
def test_any_points_come_back_from_any_form_of_table(
    tmp_path_factory, rows, mark, order, separator, quoting, encoding, titles
):
    body = [[label, *(f"{value / 100:.2f}".replace(".", mark) for value in point)] for label, *point in rows]
    if order:  # otherwise there is no header
        body = [[row[n] for n in order] for row in [["Label", "R", "A", "S"], *body]]
    file = tmp_path_factory.getbasetemp() / "any.csv"
    file.write_bytes(as_saved(titles + body, separator, quoting).encode(encoding))
    found = load_points(file, frame="ras")
    np.testing.assert_array_equal(found.positions_mm, [(-r / 100, -a / 100, s / 100) for _, r, a, s in rows])
    assert found.labels == tuple(row[0] for row in rows)
