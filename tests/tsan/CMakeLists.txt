add_library(lungate-tsan SHARED glib.c tcmu.c)
target_link_libraries(lungate-tsan PUBLIC PkgConfig::GLIB ${CMAKE_DL_LIBS})

foreach(name async_queue_pop async_queue_push atomic_rc_box_release_full cond_wait cond_wait_until
             mutex_lock mutex_unlock once_init_enter once_init_leave thread_pool_free
             thread_pool_new thread_pool_push)
  target_link_options(lungate-tsan INTERFACE LINKER:--wrap=g_${name})
endforeach()

# All of our code links this.
target_link_libraries(lungate-block PUBLIC lungate-tsan)
