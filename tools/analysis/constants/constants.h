// Holds the judge's thresholds, each with its derivation or with the measurement behind it. A
// factor that is exact algebra, such as the 2 in the error of a square, stays in its formula. "The
// corpus" is the development part of `tools/dev bench verdicts`. Most figures are of its first six
// models.
//
// An error is always relative: the L2 distance between two tensors, divided by the norm of the good
// run's tensor.
#pragma once

#include <cstddef>

namespace tensortap::analysis {

// Rounding to a narrow type leaves each element with an error that is uniform within half a unit in
// the last place. That is 0.42 of the unit roundoff on average, and 0.6 between two runs.
inline constexpr double kRoundingPerEpsilon = 0.6;

// A float32 kernel adds its terms in float32. A plain sum of 10,000 terms is then off by about
// 2^-24 * sqrt(10,000) / 3.
inline constexpr double kFloat32Rounding = 2e-6;

// A stored sketch has 24 bits, and its buckets are added up in float32, so it can't resolve less.
inline constexpr double kSketchResolution = 5e-7;

// msprobe adds up a tensor's elements in float32. Each addition is off by up to about the first of
// these, and those errors grow with the square root of their number. The second allows for the few
// operations that turn the sum into a mean or a norm.
inline constexpr double kPlainSumRounding = 1e-7;
inline constexpr double kStatisticRounding = 1e-6;

// This is the error of tensors whose checksums differ although their statistics are equal. It is
// below every dtype's rounding, so only an exact comparison acts on it.
inline constexpr double kLastBit = 1e-18;

// Replicas are bit-identical, but their devices may round the sketches differently. This is five
// times kFloat32Rounding.
inline constexpr double kReplicaDistance = 1e-5;

// Two independent tensors of one size are sqrt(2) apart, and replicas that have drifted are near 0.
// A sketch puts the former below this with a chance of less than one in ten thousand.
inline constexpr double kUnrelatedDistance = 0.5;

// Float16 rounds small numbers to multiples of 2^-24, however small they are.
inline constexpr double kSmallestFloat16 = 0x1p-24;

// An estimate from 16 buckets has the relative standard deviation 1 / sqrt(2 * 16).
inline constexpr double kSketchDeviation = 0.177;

// Of the steps that have no fault, the sketches alone may raise an alarm in this share.
inline constexpr double kFalseAlarmRate = 1e-3;

// A correct call may have this many times the error that is predicted for it, beyond what the
// sketch's uncertainty explains. With it, the corpus's controls reach 0.75 of a forward limit.
inline constexpr double kPredictionSpread = 2.2;

// The errors of gradients have longer tails. With this much more, the controls reach 0.84 of a
// limit.
inline constexpr double kGradientSpread = 1.25;

// A finding is borderline if it exceeds its limit by less than this factor, and a clean step is if
// a call comes within that factor of its limit. It is two deviations of the ratio of two sketches.
inline constexpr double kBorderline = 1.5;

// A difference has vanished only if it is this many times smaller than it should have remained.
// That is twice the limit's factor, which bounds how far a prediction may be off.
inline constexpr double kVanishing = 8;

// A fault's error lies in other elements than noise does, so a call may magnify it this many times
// more. With it, 3 of the 79 faults that are found in the corpus get a second finding.
inline constexpr double kFaultGain = 4;

// Noise takes about its own share of the elements across an operator's edge. This margin on that
// count is the same as the limit's on an error.
inline constexpr double kFlipMargin = 4;

// The largest of a few thousand normally distributed numbers is this many times their typical size.
inline constexpr double kLargestPerTypical = 4;

// One factor or one element explains a difference if it leaves less than this share of its square.
// Noise does that in 16 buckets with a chance of under one in a billion.
inline constexpr double kUnexplainedShare = 0.03;

// An error from this size on counts as a total difference, as another shape does. The limit's
// factor is about four, so the next call could turn such an error into one as large as its result.
inline constexpr double kTotalError = 0.25;

// The noise of earlier results is forgotten by this factor with each new result. It halves in 14
// results, which is about one layer of a transformer. Any factor from 0.8 to 0.99 scores the same.
inline constexpr double kNoiseDecay = 0.95;

// The error of a tensor with fewer elements than a sketch has buckets is too much a matter of
// chance to predict the errors of other tensors.
inline constexpr double kFewElements = 16;

// Code that is not recorded may multiply the noise by this factor, as attention does between two
// modules at the level L0. At the level mix, 1 locates one more fault and 4 one fewer, and neither
// raises a false alarm.
inline constexpr double kUnseenGain = 2;

// A tensor's error may be this many times what msprobe's four statistics show of it. With the
// sketches removed, this leaves 1 false alarm in a sample of 67 controls.
inline constexpr double kLowerBoundGain = 4;

// A whole model multiplies the rounding of one call, or the error of its weights, by about this
// factor. In the corpus's 16-bit controls, the outputs' 75th percentile is 10 and their 90th is 21.
inline constexpr double kWholeModelGain = 16;

// Noise takes a share of the elements across the edge of a ReLU or a maximum, so a gradient's error
// is about the square root of the forward pass's. With 16 bits it levels off about here: the median
// in the corpus's controls is 0.11, and the 75th percentile is 0.23.
inline constexpr double kWholeModelGradientNoise = 0.15;

// A matrix's gradient counts as mostly noise if its elements are this many times smaller than those
// of the step's typical gradient. A vector's does as soon as they are smaller at all, because the
// gradient of a bias before a softmax or a batch norm is zero in exact arithmetic. At the level
// mix, any factor from 3 to 30 scores the same.
inline constexpr double kFaintGradient = 30;

// If the backward pass was not compared, a common factor of the gradients from this size on
// withholds agreement. Most of the corpus's 16-bit controls stay below it, unless their gradients
// are mostly noise. ViT's are the exception, and one of those reaches 0.26.
inline constexpr double kDoubtfulFactor = 0.07;

// If a dump doesn't show how far a step moves the weights, each element is taken to move by Adam's
// default learning rate.
inline constexpr double kDefaultLearningRate = 1e-3;

// A weight stands out if it has drifted this many times further than any other, in units of its
// own update. After one step, the largest such ratio in the controls is 2.7.
inline constexpr double kStandingOut = 10;

// Rounding never excuses a loss that differs by more than this, however gradually it got there.
// After two steps, the largest in the corpus's controls are 4e-6 in float32 and 0.076 with 16 bits.
// The first limit leaves room for longer runs.
inline constexpr double kLargestWideLossError = 0.01;
inline constexpr double kLargestNarrowLossError = 0.2;
// A model's outputs may differ by this many times as much. In the controls, they reach 0.13.
inline constexpr double kOutputsPerLossError = 2.5;

// The input of unrecorded code is looked for among this many of the latest results that carry a
// suspicion. Like the noise, they reach back by about one layer of a transformer.
inline constexpr std::size_t kRecentResults = 16;

// Two runs are of different programs if each has this many times more calls without a partner than
// with one. A rewrite, such as eager attention for a fused kernel, adds calls to only one run.
inline constexpr std::size_t kUnpairedPerCompared = 4;

// A difference is called a permutation if it is at least this large, and if the statistics show
// less than the second share of it. Noise of that size changes the norm by half its square, which
// is 25 times as much.
inline constexpr double kSmallestPermutation = 0.05;
inline constexpr double kStatisticsOfPermutation = 1e-3;

// An update moves at least one row of a weight, and a model's rows are longer than this. So if no
// more elements differ between two checkpoints, the tensor is called changed and not stale.
inline constexpr std::size_t kMostDamagedElements = 16;

// An attention mask fills a tensor with a number such as -10,000, which is far below every score.
inline constexpr double kMaskFill = -1000;
inline constexpr double kMaskFillPerScore = 100;

// ---- The rest are for comparing by token. A gain is a row's error, divided by the error that it
// ---- was given and by the usual gain of its fellows. The controls generate 32 tokens for four
// ---- prompts and score them: with SmolLM2-135M and GPT-2 in both dtypes, and Pythia-160M in
// float32.

// With 16 bits, one token's gain reaches 9 in the controls. A wrong mask gives over 50.
inline constexpr double kNarrowPeakGain = 15;
// In float32 it reaches 3, except in Pythia's attention, whose fellows show that too.
inline constexpr double kWidePeakGain = 30;

// With 16 bits, a site's median gain reaches 2.2 in the controls, and a cache in float8 gives 3.4
// or more. In float32 even a slight fault gives 50, so there is room for a wider margin.
inline constexpr double kNarrowSustainedGain = 3;
inline constexpr double kWideSustainedGain = 10;

// Consecutive tokens each add the logarithm of their gain over that level to a score, which reaches
// 4.7 in the controls and 12 for a cache in float8. One token counts at most as the second factor.
inline constexpr double kStretchScore = 7;
inline constexpr double kLargestVote = 4;

// Once a site is at fault, the fault is taken to begin where its gains rise above this.
inline constexpr double kOnsetGain = 2;

// The limits above hold for this many tokens. They grow with the logarithm of a larger count.
inline constexpr std::size_t kUsualTokenCount = 200;

// A site's peak or score may also be this many times what two of its fellows show, but no more than
// the second number times its own limit. Pythia's attention has peaks of 81, 61 and 31.
inline constexpr double kFellowsFactor = 3;
inline constexpr double kLargestWidening = 8;
// Among such fellows, the largest of the healthy peaks can pass even the widened limit.
// Pythia's reach 1.65 times that limit.
inline constexpr double kExcessAmongErraticFellows = 2.5;

// A row with this error may as well have been zeroed, so no run with one can be said to agree.
// In bfloat16, SmolLM2 reaches 0.08, GPT-2 0.14 and Pythia 1.8.
inline constexpr double kLargestRowNoise = 0.5;

// The fellows' median gain is believed up to this. A site without fellows is taken to have the
// second, because a final norm or a head reaches 6 for single tokens.
inline constexpr double kLargestUsualGain = 3;
inline constexpr double kGainWithoutFellows = 1.5;

// A site is computed from at most this many of the latest results in its module.
inline constexpr std::size_t kRecentSites = 8;

// A row's error is measured against at least this share of its site's median norm, because a row
// that nearly cancels has the absolute error of its fellows.
inline constexpr double kSmallestRowNorm = 0.1;

// The median error of a model's last rows is rounding only up to both of these. The controls reach
// 0.03 in bfloat16, and 100 times float32's rounding for Pythia.
inline constexpr double kLargestTokenNoise = 0.15;
inline constexpr double kLargestNoisePerRounding = 1000;

// Rows with this error hold different things, since no control's median error is a fifth of it.
inline constexpr double kUnrelatedRows = 0.3;
// Such rows are an equivalent rewrite if what follows is within this many times one rounding. The
// first layer of a control has up to 4.
inline constexpr double kRewriteRounding = 10;

// Two runs' rows of one token differ by less than this on average over the modules. The controls
// reach 0.03, which leaves a margin of three.
inline constexpr double kSameToken = 0.1;
// This many ids in a row don't match another sequence's by chance.
inline constexpr std::size_t kTellingTokens = 4;

// A logit is off by about its size times the error of the rows before the head. The first is the
// factor allowed on that, and the second the least size that is assumed.
inline constexpr double kLogProbSpread = 4;
inline constexpr double kUsualLogit = 10;

// An epsilon may have been stored as a float32, or printed with a few digits.
inline constexpr double kSameEpsilon = 1e-3;

// A weight's error shows in its module's rows. If it is this many times theirs, the two weights are
// the same one in different forms, such as w and 1 + w.
inline constexpr double kWeightPerRowError = 30;

}  // namespace tensortap::analysis
