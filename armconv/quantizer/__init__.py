"""Narrows a float network: to 8 or 16 bit integers, from calibration samples, or to float16."""
