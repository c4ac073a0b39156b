"""The cases of every family."""

from tests.tflite.plain_cases import PLAIN_CASES
from tests.tflite.quantized_cases import QUANTIZED_CASES
from tests.tflite.recurrent_cases import RECURRENT_CASES

CASES = [*PLAIN_CASES, *QUANTIZED_CASES, *RECURRENT_CASES]
