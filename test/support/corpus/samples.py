"""Sentences, pictures and speech-like sounds, which give the models realistic activations."""

import numpy as np

# Each batch has a long text and a short one, so that the second is padded.
TEXTS = (
    (
        (
            "The committee met on Tuesday to discuss the new bridge, but nobody could agree on "
            "who should pay for the repairs to the old one.",
            "She poured the tea and waited for an answer.",
        ),
        (
            "for name, value in sorted(settings.items()):\n    if value is None:\n"
            "        raise KeyError(name)",
            "Prices rose by 3.4% in March, the bank said.",
        ),
    ),
    (
        (
            "When the glacier retreated, it left behind a long ridge of gravel that farmers still "
            "follow on their way down to the market town.",
            "Is there a later train to Leeds on Sundays?",
        ),
        (
            "SELECT city, COUNT(*) AS orders FROM sales WHERE year >= 2019 GROUP BY city "
            "ORDER BY orders DESC;",
            "Take 2 tablets (500 mg) every six hours.",
        ),
    ),
    (
        (
            "Dear Ms. Okafor, your parcel was held at customs on 14 May, and we will send it on as "
            "soon as the missing invoice arrives.",
            "No, the other key opens the shed.",
        ),
        (
            "Let f(x) = 3x^2 - 7x + 2. Then f'(x) = 6x - 7, which is zero at x = 7/6, so the "
            "minimum lies there.",
            "Rain is likely after 4 p.m. in the north.",
        ),
    ),
)
SAMPLE_RATE = 16_000
_VOWEL_FORMANTS = ((730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480))


def picture(draw: np.random.Generator, side: int) -> np.ndarray:
    """Returns striped ellipses on a cloudy ground, normalised as ImageNet's pictures are."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2)) + 1 / side
    clouds = np.fft.ifft2(np.fft.fft2(draw.normal(size=(4, side, side))) / frequency**1.3).real
    clouds /= clouds.std()
    image = draw.uniform(0.3, 0.7, (3, 1, 1)) + 0.15 * clouds[0] + 0.05 * clouds[1:]
    y, x = np.mgrid[:side, :side] / side
    for _ in range(5):
        (top, left), (height, width) = draw.uniform(0.1, 0.9, 2), draw.uniform(0.08, 0.3, 2)
        inside = np.hypot((y - top) / height, (x - left) / width) < 1
        stripes = 0.1 * np.sin(draw.normal(0, 40) * x + draw.normal(0, 40) * y)
        image = np.where(inside, draw.uniform(0, 1, (3, 1, 1)) + stripes + 0.05 * clouds[0], image)
    return ((image.clip(0, 1) - 0.45) / 0.225).astype(np.float32)


def speech(draw: np.random.Generator, seconds: float) -> np.ndarray:
    """Returns syllables of a sixth of a second, each a hiss and then a vowel of falling pitch."""
    time = np.arange(SAMPLE_RATE // 6) / SAMPLE_RATE
    syllables = []
    for _ in range(int(6 * seconds) + 1):
        pitch = draw.uniform(100, 180)
        harmonics = np.arange(1, 30)[:, None]
        formants = np.array(_VOWEL_FORMANTS[draw.integers(len(_VOWEL_FORMANTS))])
        gains = (1 / (1 + ((harmonics * pitch - formants) / 80) ** 2)).sum(1, keepdims=True)
        phase = 2 * np.pi * pitch * (time - 0.5 * time**2)
        vowel = (gains / harmonics**0.5 * np.sin(harmonics * phase)).sum(0) * np.hanning(len(time))
        hiss = draw.normal(size=len(time)) * (0.1 * np.exp(-60 * time) + 0.003)
        syllables.append(0.2 * (vowel + hiss))
    return np.concatenate(syllables)[: int(seconds * SAMPLE_RATE)].astype(np.float32)
