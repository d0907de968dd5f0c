"""In Slicer: what "Install from file" does."""

from pathlib import Path

import slicer


def main(archive, folder):
    manager, home = slicer.app.extensionsManagerModel(), Path(folder, "Extensions")
    home.mkdir()
    slicer.app.extensionsInstallPath = str(home)
    manager.interactive = False
    assert manager.installExtension(archive), "The Extensions Manager refused the archive."
    (modules,) = map(Path, manager.extensionModulePaths("LungRegistration"))
    assert modules.is_relative_to(home)
    Path(folder, "modules.txt").write_text(str(modules), "utf-8")
