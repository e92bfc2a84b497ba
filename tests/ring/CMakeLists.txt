add_subdirectory(rig)
