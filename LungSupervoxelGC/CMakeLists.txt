slicerMacroBuildScriptedModule(
  NAME LungSupervoxelGC
  SCRIPTS LungSupervoxelGC.py
  RESOURCES Resources/Icons/LungSupervoxelGC.png
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT LungSupervoxelGC.py)
endif()
