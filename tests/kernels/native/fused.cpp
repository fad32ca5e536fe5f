// Scaled and indexed copies of random layouts, against one element at a time.
#include "cpu/fused.h"

#include "cpu/kernels.h"
#include "cpu/tuning.h"
#include "operand.h"

namespace interop::test {
namespace {

void cast_one(void* dst, const void* src, Scalar from, Scalar to) {
  const Conversion conversion = cpu::between(from, to);
  element_cast(conversion)(static_cast<char*>(dst), static_cast<const char*>(src), conversion);
}

// `at` holds the offsets of each operand.
void copy_each(const FusedRequest& request, int axis, const int64_t* at) {
  const auto& operands = request.operand;
  if (axis < request.ndim) {
    const FusedAxis& each = request.axes[axis];
    for (int64_t i = 0, inner[kRoles]; i < each.size; ++i) {
      for (int role = 0; role < kRoles; ++role)
        inner[role] =
            at[role] + (each.indexed ? operands[role].position(i) : i) * each.stride[role];
      copy_each(request, axis + 1, inner);
    }
    return;
  }
  char* const dst = operands[kDst].data + at[kDst];
  const Conversion c = request.conversion;
  if (!request.scaled)
    return cast_one(dst, operands[kSrc].data + at[kSrc], c.source, c.destination);
  float floats[kRoles];
  for (const Role role : {kSrc, kScale, kOffset})
    cast_one(&floats[role], operands[role].data + at[role], operands[role].type, Scalar::Float32);
  const volatile float product = floats[kSrc] * floats[kScale];  // So that it is rounded.
  floats[kDst] = product + floats[kOffset];
  cast_one(dst, &floats[kDst], Scalar::Float32, c.destination);
}

void check_fused(uint64_t seed, int64_t most) {
  Random random(seed);
  const Scalar types[] = {Scalar::Int8,     Scalar::Float8E4M3FN, Scalar::Int16,  Scalar::Float16,
                          Scalar::BFloat16, Scalar::Float32,      Scalar::Float64};
  const bool scaled = random() % 4, indexed = !scaled || random() % 4 == 0;
  const Scalar from = types[random() % 7], to = scaled || random() % 2 ? types[random() % 7] : from;
  const Sizes shape = random_shape(random, most);
  // Factors are integers, since processors differ on which of two NaNs they keep.
  const Scalar factor = random() % 2 ? Scalar::Int8 : Scalar::Int32;
  Operand sides[kRoles] = {{random, shape, to, false},
                           {random, shape, from, true},
                           {random, shape, factor, true},
                           {random, shape, factor, true}};
  FusedRequest request;
  request.conversion = cpu::between(from, to);
  request.scaled = scaled;
  request.ndim = shape.size();
  for (int role = 0; role < (scaled ? kRoles : kScale); ++role) {
    request.operand[role].data = &sides[role].memory[sides[role].first];
    request.operand[role].type = role == kSrc ? from : factor;
  }
  int innermost = 0;
  for (int i = 0; i < request.ndim; ++i) {
    const bool varies = scaled && random() % 2;
    request.axes[i] = {shape[i],
                       {sides[kDst].strides[i], sides[kSrc].strides[i],
                        varies * sides[kScale].strides[i], varies * sides[kOffset].strides[i]},
                       false};
    request.block[i] = 1, request.phase[i] = 0;
    if (std::abs(sides[kDst].strides[i]) < std::abs(sides[kDst].strides[innermost])) innermost = i;
  }
  Sizes index(indexed ? shape[innermost] : 0);
  for (int64_t& value : index) value = random() % (2 * index.size()) - index.size();
  if (indexed) {
    request.axes[innermost].indexed = true;
    for (int role = kSrc; role < (scaled ? kRoles : kScale); ++role)
      request.operand[role].index = {reinterpret_cast<char*>(index.data()), 8, shape[innermost]};
  }
  FusedBatch batch;
  add_request(request, batch);
  std::vector<char> expected = sides[kDst].memory;
  request.operand[kDst].data = &expected[sides[kDst].first];
  const int64_t origin[kRoles] = {};
  copy_each(request, 0, origin);
  cpu::select_tuning(cpu::tuning_name(random() % 2));
  cpu::execute(batch);
  require(sides[kDst].memory == expected, "fused copy of seed " + std::to_string(seed));
}

}  // namespace

void test_fused() {
  for (uint64_t seed = 0; seed < 600; ++seed) check_fused(seed, seed % 20 ? 30'000 : 1'000'000);
}

}  // namespace interop::test
