"""Landmark files and tables, as programs save them and people type them."""

import csv
import json

import numpy as np
import pytest

from lungreg import Grid, InputError
from lungreg.io.points import Points, load_point_pairs, load_points, write_points
from lungreg.io.tables import read_table, write_table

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
        "# frame: LPS\nA 1.5 -20.25 300\nB -4 5.5 -6.75\nMean 1 2 3",
        "point\n2\n1.5 -20.25 300\n-4 5.5 -6.75",
        markups({"position": [-1.5, 20.25, 300]}, {"position": [4, -5.5, -6.75]}, coordinateSystem="RAS"),
    ],
    ids=range(12),
)
def test_every_form_gives_the_same_points(saved, text):
    np.testing.assert_array_equal(load_points(saved(text)).positions_mm, LPS)
    np.testing.assert_array_equal(load_points(saved(text), frame="ras").positions_mm, LPS)


@pytest.mark.parametrize("text", ["2\t4\t3\n1\t1\t1\n", "x,y,z\n2,4,3\n1,1,1", "Case 1\n2,0 4,0 3,0\n1,0 1,0 1,0"])
def test_a_frame_that_the_file_does_not_name_is_asked_for(saved, text):
    file = saved(text, "case1_300_T00_xyz.txt")
    with pytest.raises(InputError, match=r"does not say what frame.*--frame"):
        load_points(file, grid=GRID)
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
        "Cohort 1||",
        "",
        "ID | Fixed mask|Moving",
        f'007|"a, b; {name}.nrrd"|C:\\b.nrrd',
        "||",
        "# a remark",
        "#8|c",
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
        ("PK", "a.xlsx", "Save the sheet as CSV"),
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
