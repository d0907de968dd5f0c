slicerMacroBuildScriptedModule(
  NAME LungMRFReg
  SCRIPTS LungMRFReg.py
  RESOURCES Resources/Icons/LungMRFReg.png
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT LungMRFReg.py)
endif()
