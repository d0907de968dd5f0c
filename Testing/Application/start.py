"""In Slicer: once it has started, make the call that `__main__` asked for, and end with its status."""

import importlib
import json
import os
import sys
import traceback
import types
from pathlib import Path

import qt
import slicer


def call(folder):
    status = 1
    try:
        # Only this package comes from the checkout: the extension must come from the archive.
        sys.modules["Testing"] = types.ModuleType("Testing")
        sys.modules["Testing"].__path__ = [str(folder)]
        script, *arguments = json.loads(Path(os.environ["LUNGREG_CALL"]).read_text())
        status = importlib.import_module(f"Testing.Application.{script}").main(*arguments) or 0
    except Exception:
        traceback.print_exc()
    finally:
        slicer.mrmlScene.Clear()
        slicer.util.exit(status)


TESTING = Path(__file__).parents[1]
qt.QTimer.singleShot(0, lambda: call(TESTING))
