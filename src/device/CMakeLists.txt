reprise_layer(device
  SOURCES error_flag.cpp ceilings.cpp device.cpp device_id.cpp device_state.cpp inventory.cpp
          pending_releases.cpp recording_mark.cpp requested_checks.cpp step_lock.cpp stream.cpp
          stream_set.cpp
  USES reprise_backends)
