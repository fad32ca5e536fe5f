// Drops a Python reference from any thread at any time, which a DLPack deleter must be able to do.
#pragma once

#include <Python.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace interop {

inline std::atomic<bool> interpreter_closing{false};
inline std::atomic<int> releases_in_flight{0};

// A thread that asks a finalising interpreter for the GIL is killed or hung, so from
// `close_releases` on, only a thread that has the GIL releases anything.
inline void release_reference(PyObject* object) {
  ++releases_in_flight;
  if (!interpreter_closing) {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(object);
    PyGILState_Release(state);
  } else if (Py_IsInitialized() && PyGILState_Check()) {
    Py_DECREF(object);
  }
  --releases_in_flight;
}

// Call at exit, without the GIL. The wait is bounded: a forked child may count threads it lacks.
inline void close_releases() {
  interpreter_closing = true;
  for (int waited = 0; releases_in_flight > 0 && waited < 2000; ++waited) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace interop
