set(LUNGATE_SYSTEMD_DIR lib/systemd CACHE STRING "systemd's own folder, under the prefix")
set(units ${LUNGATE_SYSTEMD_DIR}/system)

# Fills in NAME.in as it installs it, since `cmake --install --prefix` may still move the programs.
function(install_configured name component)
  install(CODE "
    foreach(folder BINDIR LIBEXECDIR)
      set(BINDIR [[${CMAKE_INSTALL_BINDIR}]])
      set(LIBEXECDIR [[${CMAKE_INSTALL_LIBEXECDIR}]])
      cmake_path(APPEND CMAKE_INSTALL_PREFIX \"\${\${folder}}\"
                 OUTPUT_VARIABLE CMAKE_INSTALL_FULL_\${folder})
    endforeach()
    configure_file([[${CMAKE_CURRENT_SOURCE_DIR}/${name}.in]] [[${CMAKE_CURRENT_BINARY_DIR}/${name}]]
                   @ONLY)" COMPONENT ${component})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${name} COMPONENT ${component} ${ARGN})
endfunction()

install_configured(tcmu-runner.conf handler DESTINATION ${units}/tcmu-runner.service.d
                   RENAME lungate.conf)
install(PROGRAMS daemon-hook COMPONENT handler DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/lungate)
install(FILES org.lungate.Gateway1.conf COMPONENT handler
        DESTINATION ${CMAKE_INSTALL_DATADIR}/dbus-1/system.d)

install_configured(lungate-apply.service tools DESTINATION ${units})
install_configured(lungate-unsave.service tools DESTINATION ${units})
install(FILES lungate-apply.timer COMPONENT tools DESTINATION ${units})
install(FILES 80-lungate.preset COMPONENT tools DESTINATION ${LUNGATE_SYSTEMD_DIR}/system-preset)
install(DIRECTORY ../docs/man/ COMPONENT tools DESTINATION ${CMAKE_INSTALL_MANDIR}/man8)

install_configured(lungate-provisioner.service kubernetes DESTINATION ${units})
install(DIRECTORY kubernetes COMPONENT kubernetes DESTINATION ${CMAKE_INSTALL_DATADIR}/lungate)
