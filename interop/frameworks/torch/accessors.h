// Calls a C type's getters and no-argument methods directly. Looking one up by name costs as much
// as the call, and the torch adapter makes several for each tensor.
#pragma once

#include <Python.h>

namespace interop {

// `member` was looked up on a type that `object` is an instance of.
inline PyObject* get_member(PyObject* member, PyObject* object) {
  if (Py_IS_TYPE(member, &PyGetSetDescr_Type)) {
    const PyGetSetDef* getset = reinterpret_cast<PyGetSetDescrObject*>(member)->d_getset;
    return getset->get(object, getset->closure);
  }
  if (Py_IS_TYPE(member, &PyMethodDescr_Type)) {
    const PyMethodDef* method = reinterpret_cast<PyMethodDescrObject*>(member)->d_method;
    if (method->ml_flags == METH_NOARGS) return method->ml_meth(object, nullptr);
  }
  if (PyCallable_Check(member)) return PyObject_CallOneArg(member, object);
  return PyObject_CallMethod(member, "__get__", "O", object);
}

// The member's truth, or -1 with an exception set.
inline int ask_member(PyObject* member, PyObject* object) {
  PyObject* answer = get_member(member, object);
  if (answer == nullptr) return -1;
  const int truth = answer == Py_False ? 0 : PyObject_IsTrue(answer);
  Py_DECREF(answer);
  return truth;
}

}  // namespace interop
