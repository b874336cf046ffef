"""Single-precision functions, as polynomials that vectorise where the C library's calls do not.

Each is good to a few parts in ten million.
"""

from numpy import float32, int32

from bayesgen_kernels.jit import jit_inline

_SQRT_HALF_BITS = 0x3F3504F3  # These are the bits of sqrt(1/2) in single precision.
_LOG_2 = 0.6931471805599453


@jit_inline
def log(x: float32) -> float32:
    """Compute the natural logarithm of a positive x that is not subnormal."""
    # Write x = m 2^k, with m between sqrt(1/2) and sqrt(2). A float's low 23 bits give m, and the rest give k.
    bits = int32(float32(x).view(int32) - _SQRT_HALF_BITS)
    mantissa = int32((bits & 0x7FFFFF) + _SQRT_HALF_BITS).view(float32)
    # Then log x = k log 2 + 2 atanh(s), and atanh is summed as its Taylor series.
    s = (mantissa - float32(1)) / (mantissa + float32(1))
    z = s * s
    series = float32(2) + z * (float32(2 / 3) + z * (float32(2 / 5) + z * (float32(2 / 7) + z * float32(2 / 9))))
    return s * series + float32(int32(bits >> 23)) * float32(_LOG_2)


@jit_inline
def exp(x: float32) -> float32:
    """Compute e^x for x up to 88. Below -60 it gives 0, so that no later product is subnormal, which is slow."""
    # With k the integer nearest x / log 2, e^x = 2^k e^r. A float stores k + 127, and e^r is a Taylor series.
    biased_exponent = int32(max(x, float32(-60)) * float32(1 / _LOG_2) + float32(127.5))
    r = x - float32(int32(biased_exponent - 127)) * float32(_LOG_2)
    higher_terms = float32(1 / 6) + r * (float32(1 / 24) + r * (float32(1 / 120) + r * float32(1 / 720)))
    series = float32(1) + r * (float32(1) + r * (float32(1 / 2) + r * higher_terms))
    return series * int32(biased_exponent << 23).view(float32) if x > float32(-60) else float32(0)


@jit_inline
def sin(x: float32) -> float32:
    """Compute the sine of an x within ±π/2, by its Taylor series."""
    z = x * x
    higher_terms = float32(-1 / 5040) + z * (float32(1 / 362880) + z * float32(-1 / 39916800))
    return x * (float32(1) + z * (float32(-1 / 6) + z * (float32(1 / 120) + z * higher_terms)))


# A least-squares fit of log(Phi(-z) / t) + z^2 / 2 in powers of 2t - 1, the highest first, where t = 3 / (3 + z).
_TAIL_FIT = (
    0.000249345394,
    -0.000463113673,
    -0.00152114576,
    0.00312877156,
    0.00679306905,
    -0.0148997607,
    -0.0419104717,
    0.0714637777,
    0.698591089,
    -1.41457885,
)


@jit_inline
def log_normal_cdf(x: float32) -> float32:
    """Compute log Φ(x), the logarithm of the standard normal distribution function."""
    # The polynomial `_TAIL_FIT` gives log Φ(-|x|), and a positive x takes the complement.
    t = float32(3) / (float32(3) + abs(x))
    series = float32(0)
    for coefficient in _TAIL_FIT:
        series = series * (t + t - float32(1)) + float32(coefficient)
    log_tail = log(t) + series - float32(0.5) * x * x
    return log_tail if x < 0 else log(float32(1) - exp(log_tail))
