"""Gymnasium's spaces as the arrays that networks take and give."""
