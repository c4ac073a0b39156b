"""What float16 and the quantizer share: which layers may lose precision, and where the borders go."""
