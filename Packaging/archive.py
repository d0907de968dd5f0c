"""Writes the archive for "Install from file" in Slicer's Extensions Manager. Needs no build of Slicer."""

import argparse
import json
import re
import zipfile
from pathlib import Path

from lungreg.io.output import output_file
from lungreg.version import VERSION

ROOT = Path(__file__).resolve().parents[1]
NAME = "LungRegistration"
MODULES = ("LungMRFReg", "LungSupervoxelGC")
SLICER_VERSIONS = ("5.10", "5.12")


def module_files() -> dict[str, Path]:
    """Each shipped file by its place in Slicer's folder of scripted modules."""
    files = {name: ROOT / name for name in ("LICENSE", "pyproject.toml")}
    for folder in (*MODULES, "LungRegLib", "lungreg"):
        base = ROOT / folder if folder in MODULES else ROOT
        for path in sorted((ROOT / folder).rglob("*")):
            place = path.relative_to(base).as_posix()
            if path.is_file() and not re.search(r"(^|/)(\.|__pycache__/|CMakeLists\.txt$)", place):
                files[place] = path
    return files


def description() -> str:
    """The .s4ext file, from CMakeLists.txt and the entry for the extensions index."""
    entry = json.loads((ROOT / "Packaging" / f"{NAME}.json").read_text("utf-8"))
    values = {"scm": "git", "scmurl": entry["scm_url"], "scmrevision": VERSION, "status": "Research", "enabled": "1"}
    cmake = (ROOT / "CMakeLists.txt").read_text("utf-8")
    values |= {key.lower(): value for key, value in re.findall(r'^set\(EXTENSION_([A-Z]+) "(.*)"\)$', cmake, re.M)}
    return "".join(f"{key} {value}\n" for key, value in values.items())


def write_archive(folder: Path, macos_revision: int | None = None) -> Path:
    """One archive serves Linux and Windows. Slicer on macOS looks for its own revision number in the paths."""
    stem = f"{NAME}-{VERSION}" + (f"-macos-{macos_revision}" if macos_revision else "")
    top = stem + (f"/Slicer.app/Contents/Extensions-{macos_revision}/{NAME}" if macos_revision else "")
    path = folder / f"{stem}.zip"
    with (
        output_file(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive,
    ):
        for version in SLICER_VERSIONS:
            archive.writestr(f"{top}/share/Slicer-{version}/{NAME}.s4ext", description())
            for place, source in module_files().items():
                archive.write(source, f"{top}/lib/Slicer-{version}/qt-scripted-modules/{place}")
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=ROOT / "dist", help="the folder to write to")
    parser.add_argument("--macos-revision", type=int, help="what slicer.app.revision says in the Python console")
    arguments = parser.parse_args()
    print(write_archive(arguments.output, arguments.macos_revision))


if __name__ == "__main__":
    main()
