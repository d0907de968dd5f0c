# Stands in for the files that a Slicer build tree asks an extension to include.
