execute_process(
  COMMAND ${LUNGATE_PYTHON} -c "import site; print(site.getsitepackages(['/usr'])[-1][5:], end='')"
  OUTPUT_VARIABLE site_packages COMMAND_ERROR_IS_FATAL ANY)
set(LUNGATE_PYTHON_DIR ${site_packages} CACHE STRING "Where Python packages go, under the prefix")

# The program in the build folder runs the source tree, and leaves no compiled files in it.
set(LAUNCHER_PREAMBLE "sys.path.insert(0, r'${CMAKE_CURRENT_SOURCE_DIR}')
sys.pycache_prefix = r'${CMAKE_CURRENT_BINARY_DIR}/pycache'\n")
configure_file(lungate.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/lungate @ONLY)
set(LAUNCHER_PREAMBLE "")
configure_file(lungate.in lungate @ONLY)

install(PROGRAMS ${CMAKE_CURRENT_BINARY_DIR}/lungate TYPE BIN)
install(DIRECTORY lungate DESTINATION ${LUNGATE_PYTHON_DIR} PATTERN __pycache__ EXCLUDE)
install(FILES lungate.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME lungate)
