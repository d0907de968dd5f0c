"""Files and DICOM, in and out."""
