#include "cuda/kernel_id.h"

#include <initializer_list>

namespace interop::cuda {
namespace {

std::string name_of(Scalar type) {
#define INTEROP_NAME(name, bytes) "interop::Scalar::" #name,
  static const char* const kNames[] = {INTEROP_SCALARS(INTEROP_NAME)};
#undef INTEROP_NAME
  return kNames[static_cast<int>(type)];
}

std::string instance(const char* name, std::initializer_list<std::string> arguments) {
  std::string list;
  for (const std::string& argument : arguments) list += (list.empty() ? "<" : ", ") + argument;
  return std::string("interop::cuda::") + name + list + (list.empty() ? "" : ">");
}

}  // namespace

std::string kernel_expression(KernelId id) {
  const Kernel kernel = kernel_of(id);
  const std::string index = kernel.wide ? "interop::u64" : "interop::u32";
  const std::string option = kernel.option ? "true" : "false";
  const std::string lanes = std::to_string(kernel.lanes), parts = std::to_string(kernel.parts);
  const std::string bits = std::to_string(kernel.option);
  const std::string cast = instance(
      "Cast", {name_of(kernel.source), name_of(kernel.destination), std::to_string(kernel.steps)});
  switch (kernel.kind) {
    case Kind::Zero:
      return instance("zero", {});
    case Kind::Bulk:
      return instance("bulk", {index});
    case Kind::Strided:
      return instance("strided", {cast, lanes, bits, index});
    case Kind::Transpose:
      return instance("transpose", {cast, lanes, option, index});
    case Kind::Channels:
      return instance("channels", {cast, lanes, parts, bits, index});
    case Kind::Convert:
      return instance("convert", {index});
    case Kind::Subbyte:
      return instance("subbyte", {parts, option});
    case Kind::Batch:
      return instance("batch", {cast, parts, index});
    case Kind::FusedStrided:
      return instance("fused", {instance("Strided", {cast, lanes, bits, index})});
    case Kind::FusedTranspose:
      return instance("fused", {instance("Transpose", {cast, lanes, index})});
    case Kind::FusedChannels:
      return instance("fused", {instance("Channels", {cast, lanes, parts, bits, index})});
  }
  return {};
}

}  // namespace interop::cuda
