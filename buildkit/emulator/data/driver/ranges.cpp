#include "ranges.h"

#include <iterator>

namespace driver {

void Ranges::Add(isa::Region added) {
  if (const isa::Region before = At(added.begin - 1); before.end) added.begin = before.begin;
  if (const isa::Region after = At(added.end); after.end) added.end = after.end;
  Remove(added);
  ends_[added.begin] = added.end;
}

void Ranges::Remove(isa::Region removed) {
  const isa::Region first = At(removed.begin);
  const isa::Region last = At(removed.end);
  ends_.erase(ends_.lower_bound(removed.begin), ends_.lower_bound(removed.end));
  if (first.end && first.begin < removed.begin) ends_[first.begin] = removed.begin;
  if (last.end) ends_[removed.end] = last.end;
}

isa::Region Ranges::At(uint64_t address) const {
  const auto after = ends_.upper_bound(address);
  if (after == ends_.begin()) return {};
  const auto [begin, end] = *std::prev(after);
  return address < end ? isa::Region{begin, end} : isa::Region{};
}

}  // namespace driver
