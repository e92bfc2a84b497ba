execute_process(
  COMMAND ${LUNGATE_PYTHON} -c "import site; print(site.getsitepackages(['/usr'])[-1][5:], end='')"
  OUTPUT_VARIABLE site_packages COMMAND_ERROR_IS_FATAL ANY)
set(LUNGATE_PYTHON_DIR ${site_packages} CACHE STRING "Where Python packages go, under the prefix")

# The program in the build folder runs the source tree, and leaves no compiled files in it.
set(LAUNCHER_PACKAGES ${CMAKE_CURRENT_SOURCE_DIR})
set(LAUNCHER_EXTRA "sys.pycache_prefix = r'${CMAKE_CURRENT_BINARY_DIR}/pycache'\n")
configure_file(lungate.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/lungate @ONLY)

cmake_path(APPEND CMAKE_INSTALL_PREFIX ${LUNGATE_PYTHON_DIR} OUTPUT_VARIABLE packages)
file(RELATIVE_PATH LAUNCHER_PACKAGES ${CMAKE_INSTALL_FULL_BINDIR} ${packages})
set(LAUNCHER_EXTRA "")
configure_file(lungate.in lungate @ONLY)

install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/lungate TYPE BIN COMPONENT tools)
install(DIRECTORY lungate DESTINATION ${LUNGATE_PYTHON_DIR} COMPONENT tools
        PATTERN __pycache__ EXCLUDE)
install(FILES lungate.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        COMPONENT tools RENAME lungate)
