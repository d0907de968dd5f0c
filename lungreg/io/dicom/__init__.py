"""DICOM images and radiotherapy objects."""
