"""Registration by min-sum on an image-derived tree.

Heinrich, Jenkinson, Brady and Schnabel, "MRF-based deformable registration and ventilation estimation of lung CT",
IEEE Transactions on Medical Imaging 32(7), 2013. Section and equation numbers in this package are that paper's.
"""
