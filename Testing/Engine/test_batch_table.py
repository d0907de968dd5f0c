import os

import pytest

from lungreg.errors import InputError
from lungreg.io.fingerprint import digest, files_of, stamp
from lungreg.jobs.batch.columns import REGISTRATION, VENTILATION
from lungreg.jobs.batch.table import read_cases

ROWS = [["id", "fixed", "moving"], ["007", "scans/Müller a.nrrd", "b.nrrd"], ["1e3", "c.nrrd", "d.nrrd"]]


def saved(separator=",", ending="\n", quote="", above=""):
    return above + "".join(separator.join(quote + cell + quote for cell in row) + ending for row in ROWS)


def cases_in(tmp_path, text, encoding="utf-8"):
    (tmp_path / "cases.csv").write_bytes(text.encode(encoding))
    return read_cases(tmp_path / "cases.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (saved(), "utf-8"),
        (saved(ending="\r\n"), "utf-8-sig"),
        (saved(";", "\r\n"), "cp1252"),
        (saved("\t", "\r\n"), "utf-16"),
        (saved(ending="\r"), "utf-8"),
        (saved(quote='"'), "utf-8"),
        (saved(";", above="sep=;\n"), "utf-8"),
        (saved(ending=",,\n", above="COPD study,,,,\n,,,,\n") + ",,,,\n", "utf-8"),
        (saved(", ").replace("id, fixed, moving", "ID, Fixed scan, Moving CT"), "utf-8"),
        (saved().replace("/", "\\"), "utf-8"),
        (saved().replace("b.nrrd", '"""b.nrrd"""'), "utf-8"),
    ],
)
def test_each_form_that_spreadsheets_save_gives_the_same_cases(tmp_path, text, encoding):
    assert [(case.id, case.roles, case.pair()) for case in cases_in(tmp_path, text, encoding)] == [
        ("007", REGISTRATION, (tmp_path / "scans/Müller a.nrrd", tmp_path / "b.nrrd")),
        ("1e3", REGISTRATION, (tmp_path / "c.nrrd", tmp_path / "d.nrrd")),
    ]


def test_optional_columns_may_be_blank_or_worded_otherwise(tmp_path):
    (tmp_path / "t.csv").write_text("exhale,Lung mask (inhale),id,inhale,exhale points,Age\ne,m,A,i,,71\n")
    (case,) = read_cases(tmp_path / "t.csv")
    assert case.roles == VENTILATION
    assert case.pair() == (tmp_path / "i", tmp_path / "e")
    assert case.pair("mask") == (tmp_path / "m", None)
    assert case.pair("landmarks") == (None, None)
    assert case.own == {"Age": "71"}


def test_the_users_columns_keep_their_titles_even_if_they_sound_like_inputs(tmp_path):
    own = {"FEV1": "1,2", "FEV1 %": "45", "Dose": "60 Gy", "Start": "2021/03/04", "Lobe": "RUL", "Tumour": "T2"}
    own |= {"Resected lobe": "N/A", "Ventilation": "no"}
    (case,) = cases_in(tmp_path, f"id;inhale;exhale;{';'.join(own)}\n1;a;b;{';'.join(own.values())}\n")
    assert (case.own, list(case.inputs)) == (own, ["inhale", "exhale"])


def test_the_inputs_that_jobs_declare_are_columns(tmp_path):
    (case,) = cases_in(tmp_path, "id,4D CT,Planning CT,Dose,Structures,Tumor,Lungs\n1,a,b,c,d,GTV 1; GTV 2,Lung\n")
    assert (case.roles, list(case.inputs)) == (VENTILATION, ["4dct", "planning_ct", "dose", "structures"])
    assert case.names == {"tumour": ["GTV 1", "GTV 2"], "lungs": ["Lung"]}
    (case,) = cases_in(tmp_path, "id,fixed,moving,transform,Lobes (moving)\n1,a,b,u.nii.gz,c\n")
    assert list(case.inputs) == ["fixed", "moving", "transform", "moving_lobes"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,fixed,moving\n", "no row below"),
        ("id,fixed,exhale\n1,a,b\n", "needs either"),
        ("id,fixed,moving,inhale,exhale\n1,a,b,c,d\n", "needs either"),
        ("id,fixed,moving,inhale_mask\n1,a,b,c\n", "has the column inhale_mask"),
        ("id,fixed,moving,mask\n1,a,b,c\n", "has the column mask"),
        ("id,fixed,moving,fixed_scan\n1,a,b,c\n", "mean the same"),
        ("id,fixed,moving\nA,a,b\n\na,c,d\n", "line 2 and again in line 4"),
        ("id,fixed,moving\n1,a,b\n,c,d\n", "no id in line 3"),
    ],
)
def test_an_ambiguous_table_is_refused_by_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        cases_in(tmp_path, text)


def test_every_id_gets_a_folder_of_its_own_inside_the_output(tmp_path):
    ids = ["P 01", "2024/07", "2024_07", "..", "results.csv", "con", "x" * 300, "=1+1", "患者"]
    names = [case.folder_name for case in cases_in(tmp_path, "id,fixed,moving\n" + "".join(f"{n},a,b\n" for n in ids))]
    assert [name for name in names if name in ids] == ["P 01", "2024_07", "患者"]
    for name in names:
        (tmp_path / name).mkdir()
        assert (tmp_path / name).resolve().parent == tmp_path.resolve()


def test_a_change_in_a_detached_data_file_is_seen_even_with_its_old_date(tmp_path):
    header, raw = tmp_path / "scan.mhd", tmp_path / "my voxels.raw"
    header.write_bytes(b"NDims = 3\r\nElementDataFile = my voxels.raw\r\n")
    raw.write_bytes(b"1234")
    (tmp_path / "other.raw").write_bytes(b"0")
    files = files_of(header)
    assert files == [header, raw]
    before, content = stamp(files), digest(files)
    os.utime(raw, (1, 1))
    assert stamp(files) != before
    assert digest(files) == content
    raw.write_bytes(b"1235")
    os.utime(raw, (1, 1))
    assert digest(files) != content
