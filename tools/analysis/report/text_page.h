// Lays out the lines of a verdict for a terminal.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/analysis/flow/place.h"

namespace tensortap::analysis {

// Returns a text such as "Torch.exp.0.forward, in step 2 on rank 0."
std::string Sentence(const Place& place);

// Returns a path from its installed package, or else from the current folder.
std::string ShortPath(std::string_view file);
// Returns the line of the user's own code, and then that of the library that it called, if any.
std::vector<Frame> FramesToShow(const Place& place);

class Page {
 public:
  static constexpr std::size_t kLongestText = 400;
  // This is enough for every filter to be named.
  static constexpr std::size_t kShownNotes = 20;

  void Line(std::string_view text = "");
  // Adds nothing if the text is empty.
  void Field(std::string_view label, std::string_view text);
  void Where(const Place& place);
  void Lines(std::span<const std::string> lines, std::size_t shown = 5);

  std::string Take() { return std::move(text_); }

 private:
  std::string text_;
};

}  // namespace tensortap::analysis
