add_subdirectory(rig)

lungate_add_pytest(ring-rig test_rig.py)
lungate_add_pytest(ring-data test_ring_data.py)
lungate_add_pytest(ring-identity test_ring_identity.py)
lungate_add_pytest(ring-lifecycle test_ring_lifecycle.py)
lungate_add_pytest(ring-platform test_ring_platform.py)
# A sanitizer takes tcmalloc's place.
if(NOT LUNGATE_SANITIZE)
  lungate_add_pytest(ring-allocator test_ring_allocator.py)
  lungate_add_pytest(ring-scale test_ring_scale.py)
endif()
