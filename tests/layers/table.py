"""The table of cases: for every kind, how to draw a configuration of it in any data type.

A draw that is no valid layer, such as Boolean arithmetic, is dropped.
"""

from tests.layers import arithmetic_cases, movement_cases, recurrent_cases, window_cases

ROWS = [*arithmetic_cases.ROWS, *movement_cases.ROWS, *recurrent_cases.ROWS, *window_cases.ROWS]
