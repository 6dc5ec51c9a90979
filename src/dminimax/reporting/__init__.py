"""Run folders read back, and the pictures and the page made from them."""
