add_subdirectory(ring)
