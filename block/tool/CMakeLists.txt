pkg_check_modules(TOOL REQUIRED IMPORTED_TARGET json-glib-1.0 libxxhash>=0.8)

add_executable(lungate-volume
  create.c disown.c export.c inspect.c io.c main.c manage.c owner.c progress.c report.c snapshot.c
  stream.c volume.c watchdog.c)
target_link_libraries(lungate-volume PRIVATE lungate-block PkgConfig::TOOL)
file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/lungate)
set_target_properties(lungate-volume PROPERTIES INSTALL_RPATH $ORIGIN/${libraries})
install(TARGETS lungate-volume COMPONENT tools)
install(FILES lungate-volume.bash COMPONENT tools RENAME lungate-volume
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
