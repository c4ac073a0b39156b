"""Lowers a float network's precision: to 8-bit or 16-bit integers, from calibration samples, or to float16."""
