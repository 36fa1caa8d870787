#include "operands.h"

#include "arithmetic.h"

namespace isa {
namespace {

template <class Change>
void Transform(Row& to, const Row& from, Change change) {
  Row changed;
  for (int l = 0; l < kLanes; ++l) changed[l] = change(from[l]);
  to = changed;
}

template <class Change>
void TransformFloats(Row& row, Change change) {
  Transform(row, row,
            [=](u32 bits) { return std::bit_cast<u32>(change(std::bit_cast<float>(bits))); });
}

void Modify(const Operand& operand, const Row& from, Row& to) {
  const u32 sign = Is16Bit(operand.type) ? 1u << 15 : 1u << 31;
  const u32 flip = operand.negate ? sign : 0;
  const int left = 32 - operand.shift - operand.width, right = 32 - operand.width;
  u32 keep = operand.sign_extend ? ~0u : ~0u >> right;
  if (operand.type == Type::kU16) keep &= 0xffff;
  if (operand.absolute) keep &= ~sign;
  const auto select = [=](u32 bits) { return ((i32(bits << left) >> right) & keep) ^ flip; };
  if (operand.type == Type::kF16) {
    Transform(to, from, [=](u32 bits) { return std::bit_cast<u32>(HalfToFloat(select(bits))); });
  } else {
    Transform(to, from, select);
  }
}

template <class T>
T ClampToUnit(T value, bool nan_to_zero) {
  if (value != value) return nan_to_zero ? 0 : value;
  return value > 1 ? 1 : value > 0 ? value : 0;
}

}  // namespace

const Row* ReadVector(const Wave& wave, const Operand& operand, Row (&buffer)[2]) {
  const Row* rows = buffer;
  const bool wide = Is64Bit(operand.type);
  if (operand.kind == Operand::kVector) {
    rows = &wave.vgpr[operand.index];
  } else {
    Spread(wave, operand, buffer);
  }
  if (operand.modified()) {
    if (wide) buffer[0] = rows[0];
    Modify(operand, rows[wide], buffer[wide]);
    rows = buffer;
  }
  if (operand.type == Type::kF32 && !(wave.mode & mode::kDenormalSources32)) {
    Transform(buffer[0], rows[0], FlushBits);
    rows = buffer;
  }
  return rows;
}

void FinishFloat(const Wave& wave, const Instruction& instruction, Row* result) {
  const Type type = instruction.result.type;
  const bool nan_to_zero = wave.mode & mode::kDx10Clamp;
  // The hardware ignores omod in IEEE mode, and where results may be denormal.
  if (instruction.omod && !(wave.mode & (mode::kIeee | mode::kDenormalResults32))) {
    const float factor = instruction.omod == 3 ? 0.5f : 2 * instruction.omod;
    TransformFloats(*result, [=](float value) { return value * factor + 0.0f; });
  }
  if (instruction.clamp && type == Type::kF64) {
    for (int l = 0; l < kLanes; ++l) {
      PutLane(result, l, ClampToUnit(GetLane<double>(result, l), nan_to_zero));
    }
  } else if (instruction.clamp) {
    TransformFloats(*result, [=](float value) { return ClampToUnit(value, nan_to_zero); });
  }
  if (type == Type::kF16) {
    Transform(*result, *result, [](u32 bits) { return FloatToHalf(std::bit_cast<float>(bits)); });
  } else if (type == Type::kF32 && !(wave.mode & mode::kDenormalResults32)) {
    Transform(*result, *result, FlushBits);
  }
}

void WriteVector(Wave& wave, const Operand& operand, const Row* result, Mask lanes) {
  if (operand.width == 32) return WriteWhole(wave, operand, result, lanes);
  Row& destination = wave.vgpr[operand.index];
  const int unused = 32 - operand.width, shift = operand.shift;
  const u32 field = ~0u >> unused << shift;
  const u32 written = operand.sign_extend ? ~0u : field, kept = operand.keep_rest ? ~field : 0;
  Row merged;
  for (int l = 0; l < kLanes; ++l) {
    const u32 extended = i32(result[0][l] << unused) >> unused;
    merged[l] = (extended << shift & written) | (destination[l] & kept);
  }
  Assign(destination, merged, lanes);
}

}  // namespace isa
