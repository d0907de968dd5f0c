cmake_minimum_required(VERSION 3.20.6...3.28.0 FATAL_ERROR)

project(LungRegistration)

# Packaging/archive.py reads these lines too. example.org stands for the address of the published repository.
set(EXTENSION_HOMEPAGE "https://example.org/SlicerLungRegistration")
set(EXTENSION_CATEGORY "Registration")
set(EXTENSION_CONTRIBUTORS "The LungRegistration contributors")
set(EXTENSION_DESCRIPTION "Deformable registration of inhale and exhale lung CT, and ventilation maps from the motion. For research use.")
set(EXTENSION_ICONURL "https://example.org/SlicerLungRegistration/Resources/Icons/LungRegistration.png")
set(EXTENSION_SCREENSHOTURLS "https://example.org/SlicerLungRegistration/Resources/Screenshots/ventilation.png")
set(EXTENSION_DEPENDS "NA")
set(EXTENSION_RECOMMENDS "SlicerRT")
set(EXTENSION_LICENSE_FILE "${CMAKE_CURRENT_SOURCE_DIR}/LICENSE")
set(EXTENSION_README_FILE "${CMAKE_CURRENT_SOURCE_DIR}/README.md")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(LungMRFReg)
add_subdirectory(LungSupervoxelGC)

# The shared packages become subfolders of the modules' folder. pyproject.toml lists what first use installs.
file(GLOB_RECURSE shared_scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} LungRegLib/*.py lungreg/*.py)
file(GLOB_RECURSE shared_resources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} LungRegLib/* lungreg/*)
list(FILTER shared_resources EXCLUDE REGEX "\\.py$|/__pycache__/|/\\.")
slicerMacroBuildScriptedModule(
  NAME LungRegLib
  SCRIPTS ${shared_scripts}
  RESOURCES ${shared_resources} pyproject.toml LICENSE
  )

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
