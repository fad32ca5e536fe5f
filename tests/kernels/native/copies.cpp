// Every route through the engine, forced at sizes small enough to try many thousands of layouts.
#include <vector>

#include "cpu/tuning.h"
#include "operand.h"

namespace interop::test {
namespace {

void copy_each(const CopyRequest& request, ElementCast cast, int axis, char* dst, const char* src) {
  if (axis == request.ndim) return cast(dst, src, request.conversion);
  for (int64_t i = 0; i < request.shape[axis]; ++i) {
    copy_each(request, cast, axis + 1, dst + i * request.dst_strides[axis],
              src + i * request.src_strides[axis]);
  }
}

// Whether `execute` gives what a copy of one element at a time does.
template <class Execute>
void check(const Sizes& shape, Operand dst, const Operand& src, Conversion conversion,
           const std::string& name, Execute execute) {
  const CopyRequest request{
      &dst.memory[dst.first], &src.memory[src.first], int(shape.size()), shape.data(),
      dst.strides.data(),     src.strides.data(),     conversion};
  std::vector<char> expected = dst.memory;
  copy_each(request, element_cast(conversion), 0, &expected[dst.first], request.src);
  CopyPlan plan;
  make_plan(request, plan);
  execute(plan);
  require(dst.memory == expected, name + ", " + describe(plan));
}

void check_streamed(Random& random, Scalar from, Scalar to, const Sizes& shape,
                    const Sizes& dst_steps, const Sizes& src_steps) {
  const Operand src(random, shape, from, src_steps);
  for (int i = 0; const char* tuning = cpu::tuning_name(i); ++i) {
    cpu::select_tuning(tuning);
    check(shape, {random, shape, to, dst_steps}, src, {from, false, false, false, to, false},
          tuning, [&](const CopyPlan& plan) {
            require(cpu::execute_tiled(plan, cpu::Traffic::Streamed, 1 + random() % 2),
                    "out of memory");
          });
  }
}

}  // namespace

void check_random_copy(uint64_t seed, int64_t most) {
  Random random(seed);
  const Scalar widths[] = {Scalar::UInt8, Scalar::UInt16, Scalar::UInt32, Scalar::UInt64,
                           Scalar::Complex128};
  const Scalar type = widths[random() % 5];
  const Conversion conversion =
      random() % 3 ? Conversion{type, false, false, false, type, false} : random_conversion(random);
  const Sizes shape = random_shape(random, most);
  const Operand src(random, shape, conversion.source, true);
  const Operand dst(random, shape, conversion.destination, false);
  check(shape, dst, src, conversion, "seed " + std::to_string(seed), [&](const CopyPlan& plan) {
    cpu::select_tuning(cpu::tuning_name(random() % 2));
    const cpu::Traffic routes[] = {cpu::Traffic::Cached, cpu::Traffic::Prefetched,
                                   cpu::Traffic::Streamed, cpu::Traffic::Streamed};
    if (const int route = random() % 5; route == 4) {
      cpu::execute(plan);
    } else {
      require(cpu::execute_tiled(plan, routes[route], 1 + random() % 4), "out of memory");
    }
  });
}

// The edges of a streamed transpose, which random layouts are seldom large enough to have.
void test_transposes() {
  Random random;
  const Scalar pairs[][2] = {{Scalar::UInt8, Scalar::UInt8},   {Scalar::UInt16, Scalar::UInt16},
                             {Scalar::UInt32, Scalar::UInt32}, {Scalar::UInt64, Scalar::UInt64},
                             {Scalar::UInt8, Scalar::Float32}, {Scalar::Int32, Scalar::Int16}};
  for (const auto& [from, to] : pairs) {
    const int64_t line = 64 / size_of(to), aliased = 8192 / size_of(to);
    for (const int64_t step : {1, -1, 2}) {
      // Several tiles each way, whose last ones hold a few rows, or part of a line of columns.
      for (const int64_t columns : {12 * line, 12 * line + 1, 13 * line - 1}) {
        const int64_t rows = 2600 / size_of(from) + random() % 70;
        check_streamed(random, from, to, {rows, columns}, {columns, 1}, {step, 2 * rows});
      }
      check_streamed(random, from, to, {70, aliased}, {aliased, 1}, {step, 256});
      // So few columns that one call takes many strips, up to the source's last byte.
      for (const int64_t columns : {16 / size_of(from), 17, 33}) {
        const int64_t rows = 3000 + random() % 70;
        check_streamed(random, from, to, {rows, columns}, {columns, 1},
                       {step, rows * std::abs(step)});
      }
      // Rows of under a line, which the source's second axis continues.
      check_streamed(random, from, to, {9, 7, 41, 6}, {7 * 41 * 6, 41 * 6, 6, 1},
                     {2 * 7 * 41, step, 14, 2 * 9 * 7 * 41});
    }
  }
}

void test_copies() {
  for (uint64_t seed = 0; seed < 10'000; ++seed) {
    check_random_copy(seed, seed % 10 ? 30'000 : 500'000);
  }
}

void test_packing() {
  Random random;
  for (int bits : {2, 4}) {
    for (int count = 1; count < 300; ++count) {
      std::vector<uint8_t> padded(count), back(count), packed((count * bits + 7) / 8, 0xff);
      std::vector<uint8_t> expected = packed;
      for (uint8_t& value : padded) value = random();
      cpu::pack(packed.data(), padded.data(), count, bits);
      cpu::unpack(back.data(), packed.data(), count, bits);
      for (int i = 0, mask = (1 << bits) - 1; i < count; ++i) {
        padded[i] &= mask;
        expected[i * bits / 8] ^= (padded[i] ^ mask) << i * bits % 8;
      }
      require(packed == expected && back == padded, "packing " + std::to_string(count));
    }
  }
}

}  // namespace interop::test
