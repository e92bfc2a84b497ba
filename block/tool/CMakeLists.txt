pkg_check_modules(TOOL REQUIRED IMPORTED_TARGET json-glib-1.0 libxxhash>=0.8)

add_executable(lungate-volume
  create.c disown.c inspect.c io.c main.c manage.c progress.c report.c snapshot.c stream.c
  volume.c watchdog.c)
target_link_libraries(lungate-volume PRIVATE lungate-block PkgConfig::TOOL)
install(TARGETS lungate-volume)
