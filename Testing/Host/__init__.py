"""What stands in for the Slicer application: real MRML from slicer-core, under an imitation of PythonQt and CTK."""
